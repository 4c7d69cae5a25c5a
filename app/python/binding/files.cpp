// Presets, captures and studies.

#include "app/python/binding/binding.h"
#include "core/model/capture/capture_file.h"
#include "core/model/capture/capture_metadata.h"
#include "core/model/capture/study_parts.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"

namespace kvlens::python {
namespace {

using Path = std::filesystem::path;

Preset open_preset(const Path& source) {
  if (const Preset* builtin = find_builtin(source.string())) return *builtin;
  if (!std::filesystem::exists(source)) {
    if (std::optional<Preset> named = preset_named(source.string())) return *std::move(named);
    throw InputError("'{}' is neither a built-in preset nor a file", source.string());
  }
  return parse_preset(read_text(source), source, builtin_presets(), nullptr,
                      FitFiles::beside_origin);
}

void bind_presets(nb::module_& module) {
  nb::class_<Preset>(module, "Preset")
      .def_ro("name", &Preset::name)
      .def_ro("description", &Preset::description)
      .def_prop_ro("yaml", [](const Preset& preset) { return to_yaml(preset); })
      .def("__repr__",
           [](const Preset& preset) { return fmt::format("<Preset {}>", preset.name); });
  module.def("open_preset", open_preset);
  module.def("parse_preset", [](const std::string& yaml) {
    return parse_preset(yaml, "preset.yaml", builtin_presets());
  });
  module.def("preset_names", [] {
    std::vector<std::string> names;
    for (const Preset& preset : builtin_presets()) names.push_back(preset.name);
    return names;
  });
}

const CapturedLayer& layer_at(const Capture& capture, int index) {
  const std::optional<CacheSlot> slot = capture.shape.slot_of(LayerIndex{index});
  if (!slot) throw InputError("the capture has no cache of layer {}", index);
  return capture.layers[*slot];
}

/// The capture's tensors lie in a mapped file, which a notebook may outlive.
struct OpenCapture {
  Floats copy_of(const TensorView& tensor) const {
    Floats copy = to_numpy(tensor);
    watch.check();
    return copy;
  }

  MappedFileWatch watch;
  Capture capture{};
};

void bind_captures(nb::module_& module) {
  const auto cached = [](Side side) {
    return [side](const OpenCapture& open, int layer) {
      return open.copy_of(layer_at(open.capture, layer).cache[side]);
    };
  };
  const auto of_layer = [](auto member) {
    return
        [=](const OpenCapture& open, int layer) { return layer_at(open.capture, layer).*member; };
  };
  nb::class_<OpenCapture>(module, "Capture")
      .def_prop_ro("model", [](const OpenCapture& open) { return open.capture.shape.name; })
      .def_prop_ro("token_ids", [](const OpenCapture& open) { return open.capture.token_ids; })
      .def_prop_ro("layers",
                   [](const OpenCapture& open) {
                     std::vector<int> indices;
                     for (const LayerShape& layer : open.capture.shape.layers)
                       indices.push_back(to_int(layer.index));
                     return indices;
                   })
      .def("keys", cached(Side::key))
      .def("values", cached(Side::value))
      .def("queries", [](const OpenCapture& open,
                         int layer) { return open.copy_of(layer_at(open.capture, layer).queries); })
      .def("query_positions", of_layer(&CapturedLayer::query_positions))
      .def("first_token", of_layer(&CapturedLayer::first_token))
      .def("rope", [](const OpenCapture& open, int layer) {
        return layer_at(open.capture, layer).rope.key;
      });
  module.def("open_capture", [](const Path& path) {
    OpenCapture open;
    open.capture = read_capture(path);
    return open;
  });
}

nb::tuple read_study_parts(const Path& path) {
  const Safetensors content = read_safetensors(path);
  const std::optional<StudyParts> parts = study_parts(content, path);
  if (!parts)
    throw InputError("{}: this is not a study; open a capture with open_capture", path.string());
  const auto bytes_of = [](const SharedBytes& part) {
    return nb::bytes(part.bytes.data(), part.bytes.size());
  };
  return nb::make_tuple(bytes_of(parts->json), bytes_of(parts->numbers),
                        content.metadata.contains(kCaptureMetadataKey));
}

}  // namespace

void bind_files(nb::module_& module) {
  nb::class_<Rope>(module, "Rope")
      .def(nb::init<std::vector<float>, bool>(), nb::arg("frequencies"),
           nb::arg("adjacent_pairs") = false)
      .def_ro("frequencies", &Rope::frequencies)
      .def_ro("adjacent_pairs", &Rope::adjacent_pairs);
  bind_presets(module);
  bind_captures(module);
  module.def("study_parts", read_study_parts);
}

}  // namespace kvlens::python
