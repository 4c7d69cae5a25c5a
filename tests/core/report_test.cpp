#include "core/workbench/report/report.h"

#include "core/workbench/report/html.h"
#include "core/workbench/study/study_file.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

TEST(Report, StartsAsEveryReleasedOneDoes) {
  const Scratch scratch;
  EXPECT_TRUE(report_kind().matches(scratch.write("old.html", R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>)")));
}

TEST(Report, DrawsEveryResultOfAReleasedStudy) {
  const std::string page =
      html_report(read_study(KVLENS_SOURCE_DIR "/tests/formats/study-1.kvstudy"));
  EXPECT_THAT(page, mentions("<td>0.0152</td>", "<td>0.00679</td>", ">Output error by layer<",
                             ">KL divergence by position<", "0 of 60 found", ">KL vs. size<",
                             ">Attend, one layer<"));
  EXPECT_THAT(page, testing::Not(testing::ContainsRegex("[ \"MLH](nan|inf)[^a-z]")));
}

// Release 0.1.0 saved this study's first two presets with `--ignore 0`, under the built-ins' names.
TEST(Report, NamesAnEditedBuiltInAsEditedAndDescribesItAsItIs) {
  Study study = read_study(KVLENS_SOURCE_DIR "/tests/formats/study-1.kvstudy");
  study.active = 1;
  study.presets[1].yaml.insert(0, "# Mine.\n");
  const std::string description = study.presets[1].preset.description;
  ASSERT_FALSE(description.empty());
  const std::string page = html_report(study);
  EXPECT_THAT(page, mentions("A · fp8_head-edited</td>", "C · tuned</td>", "# Mine.",
                             "name: turboquant_3bit_nc-edited", "the ignore list is 0"));
  EXPECT_THAT(page, testing::Not(mentions(html_escaped(description))));
}

TEST(Report, SaysWhichNeedleResultsAreOfOtherSettings) {
  Study study = read_study(KVLENS_SOURCE_DIR "/tests/formats/study-1.kvstudy");
  study.presets[2].preset.keep.first = 1;
  EXPECT_THAT(html_report(study), mentions("Unquantized vs. A · fp8_head",
                                           "Unquantized vs. tuned (no longer compared)"));
}

TEST(Report, LabelsRepliesAsItsOtherTablesDo) {
  Study study = read_study(KVLENS_SOURCE_DIR "/tests/formats/study-1.kvstudy");
  study.results.needles = nullptr;
  const ModelShape& shape = study.capture->shape;
  Replies replies{.provenance = "a test", .prompts = std::vector<Prompt>(1)};
  for (const Plan& plan : with_baseline(resolve_all(study.compared(), shape), shape))
    replies.by_plan.push_back({plan, std::vector<Reply>(1)});
  study.results.replies =
      std::make_shared<Compared<Replies>>(Compared<Replies>{study.compared(), replies});
  study.presets[2].preset.keep.first = 1;
  EXPECT_THAT(html_report(study), mentions("Unquantized vs. A · fp8_head-edited<",
                                           "Unquantized vs. tuned (no longer compared)"));
}

}  // namespace
}  // namespace kvlens::test
