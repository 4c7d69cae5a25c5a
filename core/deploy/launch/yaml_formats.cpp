// Compose files, Kubernetes manifests, llama-swap's config, vLLM's eval configs and flat configs.

#include <algorithm>

#include "core/base/regex.h"
#include "core/base/text.h"
#include "core/deploy/launch/splices.h"
#include "core/deploy/launch/yaml_tree.h"

namespace kvlens::launch {
namespace {

using Kind = YamlTree::Kind;

/// To find a slot takes a scan of its line, which may be the whole file.
constexpr size_t kBytesPerSlot = 1024;

/// A list's items, or the one value in its place.
std::vector<const YamlTree*> items_of(const YamlTree* tree) {
  std::vector<const YamlTree*> items;
  if (tree != nullptr && tree->kind == Kind::scalar) items.push_back(tree);
  if (tree == nullptr || tree->kind != Kind::list) return items;
  for (const YamlTree& item : tree->children) items.push_back(&item);
  return items;
}

std::vector<const YamlTree*> members_of(const YamlTree* tree) {
  return tree != nullptr ? tree->members() : std::vector<const YamlTree*>();
}

/// What to remove with `child`: an only child takes its parent's key along, which would be null.
std::vector<Place> places_of(const YamlTree& parent, const YamlTree& child) {
  if (parent.children.size() > 1 || parent.is_flow) return {child.place};
  if (parent.is_alias) return {parent.place};
  const int key = parent.place.span.begin;
  return {{{key, key + static_cast<int>(parent.key.size()) + 1}}, child.place};
}

/// NAME=value in a list, NAME: value in a map, or a list of objects with a name and a value.
enum class EnvStyle { pairs, map, objects };

class YamlLaunches {
 public:
  YamlLaunches(Reader& reader, Dialect dialect) : reader_(reader), dialect_(dialect) {}

  void compose(const YamlTree& root) {
    Environment dotenv;
    reader_.include(Traced::of(".env"), dotenv);
    variables_ = variables_of(dotenv.variables);
    for (const YamlTree* service : members_of(root.find("services"))) {
      Launch made = started(service->key, *service);
      for (const YamlTree* file : items_of(service->find("env_file"))) {
        reader_.include(expand(file->kind == Kind::map ? file->scalar_of("path") : file->scalar),
                        made.environment);
      }
      if (const YamlTree* base = service->find("extends"))
        made.environment.missing.push_back({"the service that it extends", base->place.span.begin});
      read_environment(*service, "environment", EnvStyle::pairs, made.environment);
      finish(std::move(made), *service, {"entrypoint", "command"});
    }
  }

  void llama_swap(const YamlTree& root) {
    define_macros(root);
    const Variables global = variables_;
    for (const YamlTree* model : members_of(root.find("models"))) {
      reader_.spend(8 * global.size());
      variables_ = global;
      variables_["MODEL_ID"].entry = variable("MODEL_ID", Traced::of(model->key), 0);
      define_macros(*model);
      Launch made = started(model->key, *model);
      read_environment(*model, "env", EnvStyle::pairs, made.environment);
      finish(std::move(made), *model, {"cmd"});
    }
  }

  void vllm_eval(const YamlTree& root) {
    Launch made = started("", root);
    made.words = {{Traced::of("vllm")}, {Traced::of("serve")}};
    if (Traced model = root.scalar_of("model_name"); !model.empty())
      made.words.push_back({std::move(model)});
    read_environment(root, "env", EnvStyle::map, made.environment);
    finish(std::move(made), root, {"server_args"});
  }

  void kubernetes(const std::vector<YamlTree>& documents) {
    const auto name_in = [](const YamlTree& document) {
      const YamlTree* metadata = document.find("metadata");
      return metadata != nullptr ? metadata->scalar_of("name").text : "";
    };
    for (const YamlTree& document : documents) {
      if (document.scalar_of("kind").text == "ConfigMap")
        config_maps_[name_in(document)] = document.find("data");
    }
    for (const YamlTree& document : documents) find_containers(document, name_in(document), true);
  }

  std::vector<Launch> launches;

 private:
  Traced expand(const Traced& raw) { return expanded(reader_, raw, variables_, dialect_); }

  Launch started(std::string name, const YamlTree& tree) {
    return {.name = std::move(name),
            .offset = tree.place.span.is_set() ? tree.place.span.begin : tree.value.begin,
            .image = expand(tree.scalar_of("image")).text,
            .owns_environment = true};
  }

  /// Each key holds a list of arguments, or a string of them.
  void finish(Launch made, const YamlTree& tree, std::initializer_list<std::string_view> keys) {
    for (const std::string_view key : keys) {
      const YamlTree* command = tree.find(key);
      for (const YamlTree* item : items_of(command)) {
        if (item != command) {
          made.words.push_back({expand(item->scalar), item->place});
          continue;
        }
        const Traced line = dialect_ == Dialect::macros ? uncommented(item->scalar) : item->scalar;
        for (Word& word : split_words(dialect_ == Dialect::quotes ? line : expand(line)))
          made.words.push_back(std::move(word));
      }
    }
    unwrap(reader_, made);
    launches.push_back(std::move(made));
  }

  static Traced uncommented(const Traced& lines) {
    static const Regex kept(R"((?m)^(?![ \t]*#).*\n?)");
    Traced result;
    for (const std::string_view line : kept.find_all(lines.text)) result += lines.part(line);
    return result;
  }

  void define_macros(const YamlTree& owner) {
    for (const YamlTree* macro : members_of(owner.find("macros"))) {
      const Traced value = expand(uncommented(macro->scalar));
      variables_[macro->key].entry = variable(macro->key, value.part(trimmed(value.text)), 0);
    }
  }

  void read_environment(const YamlTree& owner, const std::string& key, EnvStyle style,
                        Environment& environment) {
    const YamlTree* list = owner.find(key);
    if (list != nullptr && list->kind == Kind::map) style = EnvStyle::map;
    if (std::optional<Slot> slot = variable_slot(owner, list, key, style))
      environment.slots.push_back(std::move(*slot));
    if (list == nullptr) return;
    for (const YamlTree* item : style == EnvStyle::map ? list->members() : items_of(list)) {
      std::vector<Place> places = places_of(*list, *item);
      const int offset = item->place.span.begin;
      if (style == EnvStyle::pairs) {
        environment.variables.push_back(assignment(expand(item->scalar), std::move(places)));
      } else if (style == EnvStyle::objects) {
        const Traced name = item->scalar_of("name");
        add(variable(name.text, value_in(*item), name.offset(), std::move(places)), environment);
      } else {
        environment.variables.push_back(
            variable(item->key,
                     expand(item->kind == Kind::null ? Traced::of("$" + item->key) : item->scalar),
                     offset, std::move(places)));
      }
    }
  }

  /// In `list`, or in a new one under `key` if that is null.
  std::optional<Slot> variable_slot(const YamlTree& owner, const YamlTree* list,
                                    const std::string& key, EnvStyle style) const {
    const YamlTree& parent = list != nullptr ? *list : owner;
    reader_.spend(reader_.text.size() / kBytesPerSlot);
    std::optional<Slot> slot = parent.slot(reader_.text);
    if (!slot) return std::nullopt;
    const auto wrap = [&](const std::string& before, std::string_view after) {
      slot->before += before;
      slot->after.insert(0, after);
    };
    const bool is_map = style == EnvStyle::map;
    if (list == nullptr && parent.is_flow)
      wrap('"' + key + (is_map ? "\": {" : "\": ["), is_map ? "}" : "]");
    else if (list == nullptr)
      wrap(key + ":" + slot->before + (is_map ? "  " : "  - "), "");
    const bool is_quoted =
        parent.is_flow || (list != nullptr && !list->children.empty() &&
                           reader_.text[list->children.back().value.end - 1] == '"');
    const std::string quote = is_quoted && (parent.is_flow || !is_map) ? "\"" : "";
    if (style == EnvStyle::pairs) {
      slot->between = "=";
      wrap(quote, quote);
    } else if (is_map) {
      slot->between = quote + ": \"";
      wrap(quote, "\"");
    } else if (parent.is_flow) {
      slot->between = R"(", "value": ")";
      wrap(R"({"name": ")", "\"}");
    } else {
      const size_t indent = slot->before.size() - slot->before.rfind('\n') - 1;
      slot->between = "\n" + std::string(indent, ' ') + "value: \"";
      wrap("name: ", "\"");
    }
    return slot;
  }

  /// Later variables and the arguments can refer to it.
  void add(std::shared_ptr<const Entry> entry, Environment& environment) {
    reader_.spend(entry->values.front().size());
    variables_[entry->name].entry = entry;
    environment.variables.push_back(std::move(entry));
  }

  /// The data of the ConfigMap that `reference` names; null if this file lacks it.
  const YamlTree* config_map(const YamlTree* reference) const {
    const auto found = reference != nullptr ? config_maps_.find(reference->scalar_of("name").text)
                                            : config_maps_.end();
    return found != config_maps_.end() ? found->second : nullptr;
  }

  Traced value_in(const YamlTree& item) {
    const YamlTree* source = item.find("valueFrom");
    if (source == nullptr) return expand(item.scalar_of("value"));
    const YamlTree* reference = source->find("configMapKeyRef");
    if (const YamlTree* data = config_map(reference))
      return data->scalar_of(reference->scalar_of("key").text);
    return Traced::of("valueFrom").with_doubt(Doubt::unknown);
  }

  void find_containers(const YamlTree& tree, const std::string& name, bool is_only) {
    const auto has = [&](std::string_view key) { return !items_of(tree.find(key)).empty(); };
    if (!has("image") && !has("command") && !has("args")) {
      for (const YamlTree& child : tree.children)
        find_containers(child, name, tree.kind != Kind::list || tree.children.size() == 1);
      return;
    }
    const std::string own = tree.scalar_of("name").text;
    variables_.clear();
    Launch made = started(name.empty() ? own : is_only ? name : name + "/" + own, tree);
    for (const YamlTree* source : items_of(tree.find("envFrom"))) {
      const YamlTree* reference = source->find("configMapRef");
      const YamlTree* data = config_map(reference);
      if (reference != nullptr && data == nullptr) {
        made.environment.missing.push_back(
            {"the ConfigMap " + reference->scalar_of("name").text, source->place.span.begin});
      }
      for (const YamlTree* member : members_of(data)) {
        add(variable(source->scalar_of("prefix").text + member->key, member->scalar,
                     member->place.span.begin, {member->place}),
            made.environment);
      }
    }
    read_environment(tree, "env", EnvStyle::objects, made.environment);
    finish(std::move(made), tree, {"command", "args"});
  }

  Reader& reader_;
  Dialect dialect_;
  Variables variables_;
  std::map<std::string, const YamlTree*> config_maps_;
};

/// `section` is the path of `map`, with a dot after it unless it is empty.
void add_keys(Reader& reader, const YamlTree& map, const std::string& section, Launch& config) {
  const std::string& text = reader.text;
  reader.spend(text.size() / kBytesPerSlot);
  if (std::optional<Slot> slot = map.slot(text)) {
    const std::string quote =
        map.is_flow && (map.children.empty() || text[map.children[0].place.span.begin] == '"')
            ? "\""
            : "";
    slot->before += quote;
    slot->between = quote + ": ";
    config.key_slots[section] = std::move(*slot);
  }
  for (const YamlTree* member : map.members()) {
    const Place& place = member->place;
    Entry entry{section + member->key,
                {},
                place.span.begin,
                map.key.empty() ? std::vector{place} : places_of(map, *member)};
    reader.spend(entry.name.size());
    // A list of maps counts as a map from the empty key.
    for (const YamlTree* item :
         member->kind == Kind::map ? std::vector{member} : items_of(member)) {
      if (item->kind == Kind::map) add_keys(reader, *item, entry.name + ".", config);
      if (item->kind == Kind::scalar)
        entry.values.push_back(item->scalar.part(trimmed(item->scalar.text)));
    }
    if (member->kind == Kind::map) continue;
    if (member->kind == Kind::list && !member->is_flow && !member->is_alias) {
      const int key_end = static_cast<int>(text.find(':', place.span.begin)) + 1;
      entry.places = {{{place.span.begin, key_end}}};
      for (const YamlTree& item : member->children) entry.places.push_back(item.place);
    } else if (member->value.is_set() &&
               text.find('\n', member->value.begin) >= static_cast<size_t>(member->value.end)) {
      entry.written = member->value;
    }
    config.keys.push_back(std::make_shared<const Entry>(std::move(entry)));
  }
}

}  // namespace

std::vector<Launch> read_yaml(Reader& reader, Format format) {
  const std::vector<YamlTree> documents = yaml_trees(reader, format != Format::kubernetes);
  if (format == Format::config) {
    Launch config;
    add_keys(reader, documents.front(), "", config);
    return {config};
  }
  YamlLaunches found(reader, format == Format::kubernetes   ? Dialect::kubernetes
                             : format == Format::llama_swap ? Dialect::macros
                             : format == Format::compose    ? Dialect::compose
                                                            : Dialect::quotes);
  if (format == Format::kubernetes) found.kubernetes(documents);
  if (format == Format::compose) found.compose(documents.front());
  if (format == Format::llama_swap) found.llama_swap(documents.front());
  if (format == Format::vllm_eval) found.vllm_eval(documents.front());
  return std::move(found.launches);
}

}  // namespace kvlens::launch
