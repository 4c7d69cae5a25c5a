#pragma once

#include <QElapsedTimer>
#include <QUndoStack>
#include <map>
#include <vector>

#include "core/deploy/import/import.h"
#include "core/workbench/study/study.h"

namespace kvlens {

/// A preset with the text that it was read from or typed as, so that saving keeps its comments.
struct PresetText {
  Preset preset;
  std::string yaml;
  QString file{};  ///< where it was opened from, unless that is another tool's file
  std::optional<SourceFile> foreign{};  ///< such a file
  bool is_unsaved = false;
  std::optional<ServerSetup> server{};  ///< if that file is a server's config

  static PresetText of(const Preset& preset);
  /// For one that was made here: unless it is a built-in, it counts as edited until it is saved.
  static PresetText unsaved(const Preset& preset);
  /// A name or a file, of whose servers `server` chooses one. Throws `InputError`.
  static PresetText load(const QString& name_or_file, const ModelShape& shape = {},
                         const std::string& server = {});
};

/// The presets being compared, one of them active. Every change can be undone.
class Document : public QObject {
  Q_OBJECT

 public:
  explicit Document(const std::vector<PresetText>& presets);

  int count() const { return static_cast<int>(state_.entries.size()); }
  int active() const { return state_.active; }
  const Preset& preset(int index) const { return state_.entries[index].preset; }
  const Preset& preset() const { return preset(active()); }
  std::vector<Preset> presets() const;
  std::vector<WrittenPreset> written() const;
  /// A preset keeps its own through edits and undo, until it is replaced.
  std::vector<int> ids() const;
  const std::string& yaml() const { return state_.entries[active()].yaml; }
  /// Where the active preset was last opened or saved; may be empty.
  QString file() const { return origins_.at(state_.entries[active()].id).file; }
  /// The file of another tool's that a preset was imported from, if any.
  const std::optional<SourceFile>& foreign_source(int index) const {
    return origins_.at(state_.entries[index].id).foreign;
  }
  const std::optional<SourceFile>& foreign_source() const { return foreign_source(active()); }
  bool is_edited(int index) const;
  /// "A · name (edited)" for each preset.
  QStringList labels() const;
  QUndoStack& history() { return history_; }

  /// Reads each preset anew, since what a built-in or another tool's file means depends on the
  /// model. Edits are kept. It emits nothing.
  void bind_to(const ModelShape& shape);
  /// Starts anew with a study's presets, and with nothing to undo. It emits nothing either.
  void reset(const Study& study);
  void activate(int index);
  /// Quick `continuous` edits with one description, such as typing, are undone together.
  void edit(const Preset& edited, const QString& description, bool continuous);
  void edit_text(const PresetText& edited, const QString& description, bool continuous);
  void replace(const PresetText& preset);
  void add(const PresetText& preset);
  /// The second if there is no room for another.
  void add_or_replace(const PresetText& preset) {
    count() < kMaxCompared ? add(preset) : replace(preset);
  }
  void add_copy();
  void remove();
  /// Gives the work of writing the active preset, which any thread may do. That throws if it
  /// cannot, and else gives what is left to do on this object's thread.
  std::function<std::function<void()>()> saver(const QString& file);

 signals:
  void changed();

 private:
  class Change;
  struct Entry {
    int id;
    Preset preset;
    std::string yaml;
  };
  struct State {
    std::vector<Entry> entries;
    int active = 0;
  };

  std::string yaml_for(const Preset& edited) const;
  void note_saved(const Entry& before, const PresetText& saved);
  Entry adopt(const PresetText& preset);
  void append(Entry entry, const QString& description);
  void push(State next, const QString& description, bool merges = false);

  std::span<const Preset> builtins_;
  State state_;
  std::map<int, PresetText> origins_;  // by id; apart from the state, as undo does not unsave
  int next_id_ = 0;
  QUndoStack history_;
  QElapsedTimer since_edit_;
};

}  // namespace kvlens
