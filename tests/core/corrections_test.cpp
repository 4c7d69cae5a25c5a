#include "core/measure/sensitivity/corrections.h"

#include <gtest/gtest.h>

#include <cmath>

namespace kvlens::test {
namespace {

TEST(Corrections, ATrialCountsByHowMuchItSays) {
  EXPECT_DOUBLE_EQ(correction_from(1, {4, 0}, 0), 4);
  EXPECT_DOUBLE_EQ(correction_from(1, {4, 1}, 0), 2);
  EXPECT_LT(correction_from(1, {4, 4}, 0), 1.1);  // one position makes up the mean
  EXPECT_DOUBLE_EQ(correction_from(1, {4, 0}, 1), 3);
  EXPECT_EQ(correction_from(1, {4, 0}, 3), 1);
  EXPECT_EQ(correction_from(0, {4, 0}, 0), 1);
  EXPECT_EQ(correction_from(1, {INFINITY, NAN}, 0), 1);
}

}  // namespace
}  // namespace kvlens::test
