// A built-in's name and description promise what an engine does, so an edit must lose them.

#include "core/plan/preset/preset_library.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

Preset fp8_ignoring_layer_0() {
  Preset edited = *find_builtin("fp8");
  edited.ignore = parse_layer_list("0");
  return edited;
}

TEST(EditedPreset, IsNamedAsEditedAndDescribedByItsSettings) {
  const Preset shown = as_edited(fp8_ignoring_layer_0());
  EXPECT_EQ(shown.name, "fp8-edited");
  EXPECT_EQ(shown.description,
            "Edited from the built-in fp8, with keys in fp8 and values in fp8; the ignore list is "
            "0.");
  EXPECT_EQ(as_edited(shown), shown);
  for (const Preset& builtin : builtin_presets()) EXPECT_EQ(as_edited(builtin), builtin);
}

TEST(EditedPreset, ASavedOnesDescriptionFollowsLaterEdits) {
  Preset saved = named_for_file(fp8_ignoring_layer_0(), "mine.yaml");
  saved.ignore = parse_layer_list("3");
  saved.keep.last = 8;
  saved = named_for_file(saved, "other.yaml");
  EXPECT_EQ(saved.name, "mine");
  EXPECT_THAT(saved.description, mentions("the ignore list is 3", "the last 8 tokens"));
}

TEST(EditedPreset, APersonsOwnWordsStay) {
  Preset own = fp8_ignoring_layer_0();
  own.name = "mine";
  EXPECT_EQ(as_edited(own).name, "mine");
  EXPECT_THAT(as_edited(own).description, mentions("Edited from"));
  own.description = as_edited(own).description + " Use it for chat.";
  own.keep.first = 4;
  EXPECT_EQ(as_edited(own), own);
}

TEST(EditedPreset, IsJudgedAgainstTheBuiltInAsThatModelHasIt) {
  ModelShape hybrid;
  hybrid.is_hybrid = true;
  const Preset& ignoring_none = *find_builtin("turboquant_4bit_nc", hybrid);
  EXPECT_EQ(as_edited(ignoring_none, hybrid), ignoring_none);
  EXPECT_EQ(as_edited(ignoring_none).name, "turboquant_4bit_nc-edited");
}

}  // namespace
}  // namespace kvlens::test
