// FastDeploy's settings and its files of scales. Either leads to the other, if that lies beside it.

#include <algorithm>
#include <deque>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/deploy/engines/common/import_job.h"
#include "core/deploy/engines/fastdeploy/fastdeploy.h"

namespace kvlens::fastdeploy {
namespace {

namespace fs = std::filesystem;

bool is_scale_key(const YamlEntry& entry) {
  return entry.key.find("cachek_matmul.") != std::string::npos ||
         entry.key.find("cachev_matmul.") != std::string::npos;
}
bool holds_scales(const YamlEntry& root) {
  return std::ranges::any_of(root.last_members(), is_scale_key);
}

/// The map that names the cache's type: in a model's config, in a server's file, or there as JSON
/// text.
std::optional<YamlEntry> cache_settings_in(const YamlEntry& root) {
  std::optional<YamlEntry> inner = root.find("quantization_config");
  if (!inner) inner = root.find("quantization");
  if (inner && inner->is_one_value() && inner->text().starts_with('{')) {
    inner = YamlEntry::parse(std::string(inner->line - 1, '\n') + inner->text(), *root.origin);
  }
  for (const YamlEntry& map : {root, inner.value_or(root)}) {
    if (map.find("kv_cache_quant_type") || map.find("cachekv_dtype")) return map;
  }
  return std::nullopt;
}

Codec codec_in(const YamlEntry& settings) {
  const auto is_on = [&](const char* key) {
    const auto entry = settings.find(key);
    return entry && entry->flag();
  };
  const bool uses_quanter = !settings.has("kv_cache_quant_type");
  const YamlEntry at = settings.at(uses_quanter ? "cachekv_dtype" : "kv_cache_quant_type");
  const std::string type = lower_case(at.text());
  if (type == "bfloat16" || type == "float16") return {};
  if (type == "block_wise_fp8") return on_both_sides(type).key;
  if (is_on("use_dynamic_cachekv_quant"))
    at.fail(
        "use_dynamic_cachekv_quant is not supported; the supported dynamic type is block_wise_fp8");
  if (type != "int8" && type != "float8_e4m3fn" && type != "int4" && type != "int4_zp") {
    at.fail(
        fmt::format("the cache type '{}' is not supported; the supported types are int8, int4_zp, "
                    "float8_e4m3fn and block_wise_fp8",
                    at.text()));
  }
  Codec codec = on_both_sides(type == "int8"            ? "fastdeploy_int8"
                              : type == "float8_e4m3fn" ? "fastdeploy_fp8"
                                                        : "fastdeploy_int4_zp")
                    .key;
  if (uses_quanter || is_on("is_channel_wise"))
    codec.per = is_on("is_channel_wise") ? Per::channel : Per::head;
  codec.zero_point = type == "int4_zp" || is_on("has_zero_point");
  at.at_line([&] { validate(codec); });
  return codec;
}

/// The lists of one or more files, as they stand there.
struct ScaleLists {
  void add(const YamlEntry& root, SourceLines& lines) {
    static const Regex index_of_layer(R"(layers\.\K\d+(?=\.))");
    for (const YamlEntry& entry : root.last_members()) {
      const std::vector<std::string_view> index = index_of_layer.find_all(entry.key);
      if (!is_scale_key(entry) || index.empty()) continue;
      const auto layer = static_cast<LayerIndex>(
          std::min<int64_t>(parse_integer(index[0]).value_or(kMaxLayers), kMaxLayers));
      const Side side =
          entry.key.find("cachek_matmul") != std::string::npos ? Side::key : Side::value;
      const bool is_zero_point = entry.key.ends_with("zero_point");
      if (entry.key.find("activation_quanter") != std::string::npos)
        convention = ScaleConvention::activation_quanter;
      has_zero_points = has_zero_points || is_zero_point;
      if (!is_zero_point) lines.scales[side].emplace(layer, entry.line);
      std::vector<double>& list = (is_zero_point ? zero_points : scales)[side][layer];
      for (const YamlEntry& item : entry.one_or_more()) {
        for (const YamlEntry& number : item.node.IsSequence() ? item.items() : std::vector{item})
          list.push_back(number.real());
      }
    }
  }

  bool is_by_channel(const ModelShape& shape) const {
    return std::ranges::any_of(shape.layers, [&](const LayerShape& layer) {
      return scales.key.contains(layer.index) &&
             std::ssize(scales.key.at(layer.index)) % (layer.kv_heads * layer.dim.key) == 0 &&
             std::ssize(scales.key.at(layer.index)) != layer.heads;
    });
  }

  ScaleConvention convention = ScaleConvention::activation_scale;
  bool has_zero_points = false;
  BySide<std::map<LayerIndex, std::vector<double>>> scales;
  BySide<std::map<LayerIndex, std::vector<double>>> zero_points;
};

/// A list for all query heads is thinned to the first of each group.
std::vector<float> for_kv_heads(const std::vector<double>& list, double factor,
                                const LayerShape& layer, size_t per_head) {
  const size_t stride = list.size() == layer.heads * per_head ? layer.heads / layer.kv_heads : 1;
  std::vector<float> numbers;
  for (size_t i = 0; i < list.size(); ++i) {
    if (i / per_head % stride == 0) numbers.push_back(static_cast<float>(list[i] / factor));
  }
  return numbers;
}

class Importer {
 public:
  explicit Importer(const ImportJob& job) : job_(job) {}

  void from_settings(const YamlEntry& settings) {
    const Codec codec = codec_in(settings);
    job_.set_codecs(settings, {codec, codec});
    if (!codec.has_static_scale()) return;
    const std::string own_name = fs::path(*job_.root.origin).filename().replace_extension(".json");
    for (const std::string& name :
         {settings.has("cachekv_dtype") ? rank_file(0) : std::string(kScaleFile), own_name}) {
      if (const auto scales = read_beside(name); scales && holds_scales(*scales)) {
        read_lists(*scales);
        return load(codec);
      }
    }
    job_.warn(settings,
              "The scales are missing: this folder has no scale file. KV Lens calibrates "
              "substitute scales on the capture.");
  }

  void from_scales() {
    read_lists(job_.root);
    const std::string own_name = fs::path(*job_.root.origin).filename().replace_extension(".yaml");
    for (const std::string& name :
         {own_name, std::string(kFastDeploy.file_name), std::string("config.json")}) {
      const std::optional<YamlEntry> root = read_beside(name);
      const std::optional<YamlEntry> settings = root ? cache_settings_in(*root) : std::nullopt;
      if (const Codec codec = settings ? codec_in(*settings) : Codec(); codec.has_static_scale())
        return load(codec);
    }
    load(likely_codec());
  }

 private:
  std::optional<YamlEntry> read_beside(const std::string& name) {
    const std::string& path = paths_.emplace_back(job_.beside(name));
    return fs::is_regular_file(path) ? std::optional(YamlEntry::parse(read_text(path), path))
                                     : std::nullopt;
  }

  /// The files of several ranks each hold some of the heads.
  void read_lists(const YamlEntry& root) {
    SourceLines& lines = job_.result.lines;
    lines.scales_file = *root.origin;
    lines.calibration = {root.line, root.line};
    lists_.add(root, lines);
    for (int rank = 1; fs::path(*root.origin).filename() == rank_file(0); ++rank) {
      const std::optional<YamlEntry> more = read_beside(rank_file(rank));
      if (!more) break;
      lists_.add(*more, lines);
    }
  }

  Codec likely_codec() const {
    const bool by_channel = lists_.is_by_channel(job_.shape);
    const bool is_fp8 = !lists_.has_zero_points && !by_channel &&
                        lists_.convention == ScaleConvention::activation_scale;
    const bool is_int4 = lists_.has_zero_points && by_channel;
    Codec codec = on_both_sides(is_fp8    ? "fastdeploy_fp8"
                                : is_int4 ? "fastdeploy_int4_zp"
                                          : "fastdeploy_int8")
                      .key;
    codec.per = by_channel ? Per::channel : Per::head;
    codec.zero_point = lists_.has_zero_points;
    job_.warn(
        job_.root,
        fmt::format(
            "No config in this folder gives the cache type of these scales. KV Lens assumed {} "
            "from their shape. To set the type, add a fastdeploy.yaml with kv_cache_quant_type.",
            is_fp8    ? "float8_e4m3fn"
            : is_int4 ? "int4_zp"
                      : "int8"));
    return codec;
  }

  void load(const Codec& codec) {
    job_.preset().codecs = {codec, codec};
    for (const Side side : kSides) {
      Calibration loaded{.side = side,
                         .codec = codec,
                         .source = fs::path(job_.result.lines.scales_file).filename()};
      for (const LayerShape& layer : job_.shape.layers) {
        if (!lists_.scales[side].contains(layer.index)) continue;
        const size_t per_head = codec.per == Per::channel ? layer.dim[side] : 1;
        Fit& fit = loaded.layers[layer.index];
        fit.scale = for_kv_heads(lists_.scales[side][layer.index],
                                 step_factor(codec, lists_.convention), layer, per_head);
        if (!codec.zero_point) continue;
        fit.zero_point = for_kv_heads(lists_.zero_points[side][layer.index],
                                      zero_point_factor(lists_.convention), layer, per_head);
        if (fit.zero_point.empty())
          fit.zero_point.resize(fit.scale.size());  // as FastDeploy takes it
      }
      job_.preset().calibrations.emplace_back(std::move(loaded));
    }
    if (const auto& keys = lists_.scales.key;
        !keys.empty() && to_int(keys.rbegin()->first) >= job_.shape.layer_count) {
      job_.warn(job_.root, fmt::format("The scales are for {} layers, and this model has {}.",
                                       to_int(keys.rbegin()->first) + 1, job_.shape.layer_count));
    }
  }

  const ImportJob& job_;
  ScaleLists lists_;
  std::deque<std::string> paths_;  // that entries point to
};

}  // namespace

bool read(const ImportJob& job) {
  const std::optional<YamlEntry> settings = cache_settings_in(job.root);
  if (settings) {
    Importer(job).from_settings(*settings);
  } else if (holds_scales(job.root)) {
    Importer(job).from_scales();
  }
  return settings || holds_scales(job.root);
}

}  // namespace kvlens::fastdeploy
