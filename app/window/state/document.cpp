#include "app/window/state/document.h"

#include "core/base/files.h"
#include "core/plan/preset/fit_file.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/plan/preset/yaml_patch.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kMergeMilliseconds = 1500;

}  // namespace

PresetText PresetText::of(const Preset& preset) { return {preset, to_yaml(preset)}; }

PresetText PresetText::unsaved(const Preset& preset) {
  return {preset, to_yaml(preset), {}, {}, !is_builtin(preset)};
}

PresetText PresetText::load(const QString& name_or_file, const ModelShape& shape,
                            const std::string& server) {
  const Imported loaded = load_preset(name_or_file.toStdString(), shape, server);
  if (loaded.source && !loaded.is_foreign())
    return {loaded.preset, self_contained(loaded.source->text, loaded.preset),
            text(loaded.source->path)};
  return {loaded.preset, to_yaml(loaded.preset), {}, loaded.source, false, loaded.server};
}

class Document::Change : public QUndoCommand {
 public:
  Change(Document& document, State after, const QString& description, bool merges)
      : QUndoCommand(description),
        document_(document),
        before_(document.state_),
        after_(std::move(after)),
        merges_(merges) {}

  void undo() override { show(before_); }
  void redo() override { show(after_); }
  int id() const override { return 1; }

  bool mergeWith(const QUndoCommand* command) override {
    const auto& next = *static_cast<const Change*>(command);
    if (!next.merges_ || next.text() != text() || next.after_.active != after_.active) return false;
    after_ = next.after_;
    return true;
  }

 private:
  void show(const State& state) {
    document_.state_ = state;
    emit document_.changed();
  }

  Document& document_;
  State before_;
  State after_;
  bool merges_;
};

Document::Document(const std::vector<PresetText>& presets) : builtins_(builtin_presets()) {
  for (const PresetText& preset : presets) state_.entries.push_back(adopt(preset));
  since_edit_.start();
}

Document::Entry Document::adopt(const PresetText& preset) {
  const int id = next_id_++;
  origins_[id] = preset;
  return {id, preset.preset, preset.yaml};
}

std::vector<Preset> Document::presets() const {
  std::vector<Preset> all(count());
  std::ranges::transform(state_.entries, all.begin(), &Entry::preset);
  return all;
}

std::vector<int> Document::ids() const {
  std::vector<int> all(count());
  std::ranges::transform(state_.entries, all.begin(), &Entry::id);
  return all;
}

std::vector<WrittenPreset> Document::written() const {
  std::vector<WrittenPreset> all;
  all.reserve(count());
  for (const Entry& entry : state_.entries) all.push_back({entry.preset, entry.yaml});
  return all;
}

bool Document::is_edited(int index) const {
  const Entry& entry = state_.entries[index];
  const PresetText& origin = origins_.at(entry.id);
  // Text that was not generated holds something of the person's own, if only a comment.
  return origin.is_unsaved || entry.preset != origin.preset ||
         (entry.yaml != origin.yaml &&
          (!entry.preset.calibrations.empty() || entry.yaml != to_yaml(entry.preset)));
}

QStringList Document::labels() const {
  QStringList labels;
  for (int i = 0; i < count(); ++i) {
    const PresetText& origin = origins_.at(state_.entries[i].id);
    // Under a built-in's name, a preset that differs from it is an edit, wherever it was made.
    const bool is_as_made =
        origin.is_unsaved && preset(i) == origin.preset && find_builtin(preset(i).name) == nullptr;
    labels << text(preset_label(i, preset(i).name)) + (is_as_made     ? " (unsaved)"
                                                       : is_edited(i) ? " (edited)"
                                                                      : "");
  }
  return labels;
}

void Document::push(State next, const QString& description, bool merges) {
  history_.push(new Change(*this, std::move(next), description,
                           since_edit_.restart() < kMergeMilliseconds && merges));
}

void Document::bind_to(const ModelShape& shape) {
  const bool has_other_builtins = builtin_presets(shape).data() != builtins_.data();
  builtins_ = builtin_presets(shape);
  for (int i = 0; i < count(); ++i) {
    Entry& entry = state_.entries[i];
    PresetText origin = origins_.at(entry.id);
    if (!origin.file.isEmpty() || is_edited(i)) {
      if (!has_other_builtins) continue;
      // The text stays, but it may name a base.
      entry.preset = parse_preset(entry.yaml, entry.preset.name + ".yaml", builtins_);
      origins_[entry.id].preset =
          parse_preset(origin.yaml, origin.preset.name + ".yaml", builtins_);
      continue;
    }
    if (!origin.foreign && !is_builtin(origin.preset)) continue;
    try {
      origin.preset = for_model({origin.preset, origin.foreign}, shape).preset;
    } catch (const InputError&) {  // a file beside it has gone bad; the audit will say so
      continue;
    }
    origin.yaml = to_yaml(origin.preset);
    entry = adopt(origin);
  }
}

void Document::reset(const Study& study) {
  builtins_ = builtin_presets(study.capture->shape);
  history_.clear();
  origins_.clear();
  state_ = {{}, study.active};
  for (const auto& [preset, yaml] : study.presets) {
    // A built-in's name promises what an engine does, so an edited one must show as such.
    const bool is_edited = find_builtin(preset.name) != nullptr && !is_builtin(preset);
    state_.entries.push_back(adopt({preset, yaml, {}, {}, is_edited}));
  }
}

void Document::activate(int index) {
  if (index == active() || index < 0 || index >= count()) return;
  state_.active = index;
  emit changed();
}

std::string Document::yaml_for(const Preset& edited) const {
  return edited == preset() ? yaml() : patched_yaml(yaml(), preset(), edited, builtins_);
}

void Document::edit(const Preset& edited, const QString& description, bool continuous) {
  edit_text({edited, yaml_for(edited)}, description, continuous);
}

void Document::edit_text(const PresetText& edited, const QString& description, bool continuous) {
  if (edited.preset == preset() && edited.yaml == yaml()) return;
  State next = state_;
  next.entries[active()].preset = edited.preset;
  next.entries[active()].yaml = edited.yaml;
  push(std::move(next), description, continuous);
}

void Document::replace(const PresetText& preset) {
  State next = state_;
  next.entries[active()] = adopt(preset);
  push(std::move(next), "Replace the preset");
}

void Document::append(Entry entry, const QString& description) {
  State next = state_;
  next.entries.push_back(std::move(entry));
  next.active = count();
  push(std::move(next), description);
}

void Document::add(const PresetText& preset) { append(adopt(preset), "Add a preset"); }

void Document::add_copy() {
  // The copy is as edited as its original, but must not be offered that one's file to save over.
  PresetText origin = origins_.at(state_.entries[active()].id);
  origin.file.clear();
  append({adopt(origin).id, preset(), yaml()}, "Copy the preset");
}

void Document::remove() {
  if (count() == 1) return;
  State next = state_;
  next.entries.erase(next.entries.begin() + active());
  next.active = std::min(active(), count() - 2);
  push(std::move(next), "Remove the preset");
}

std::function<std::function<void()>()> Document::saver(const QString& file) {
  return [this, file, entry = state_.entries[active()], foreign = foreign_source(),
          bases = builtins_] {
    const std::string path = file.toStdString();
    const Output output(path, preset_kind());
    const Preset named = named_for_file(entry.preset, path);
    const std::string content =
        named == entry.preset ? entry.yaml : patched_yaml(entry.yaml, entry.preset, named, bases);
    // Parsed first, so that text which would not open again never replaces a file.
    const PresetText saved{parse_preset(content, path, bases), content, file, foreign};
    write_preset(output, saved.preset, content);
    return std::function<void()>([this, entry, saved] { note_saved(entry, saved); });
  };
}

void Document::note_saved(const Entry& before, const PresetText& saved) {
  origins_[before.id] = saved;
  const Entry& now = state_.entries[active()];
  if (now.id == before.id && now.yaml == before.yaml) edit_text(saved, "Rename the preset", false);
  emit changed();
}

}  // namespace kvlens
