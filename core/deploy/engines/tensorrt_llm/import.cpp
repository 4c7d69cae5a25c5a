// The `kv_cache_config` of `trtllm-serve --config`.

#include "core/base/text.h"
#include "core/deploy/engines/common/import_job.h"
#include "core/deploy/engines/tensorrt_llm/tensorrt_llm.h"

namespace kvlens::tensorrt_llm {

bool read(const ImportJob& job) {
  const std::optional<YamlEntry> cache = job.root.find("kv_cache_config");
  const std::optional<YamlEntry> dtype = cache ? cache->find("dtype") : std::nullopt;
  if (!dtype) return false;
  const std::string name = lower_case(dtype->text());
  if (name != "fp8" && name != "auto")
    dtype->fail(fmt::format("dtype '{}' is not supported; the supported values are auto and fp8",
                            dtype->text()));
  const Codec codec = served_fp8(resolve({}, job.shape));
  if (name == "fp8" || codec.has_static_scale()) job.set_codecs(*dtype, {codec, codec});
  return true;
}

}  // namespace kvlens::tensorrt_llm
