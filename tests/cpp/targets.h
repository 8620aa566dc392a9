// Runs a test once for each set of kernels: every instruction set, and CUDA.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "paddle/base/error.h"
#include "paddle/platform/flags.h"
#include "paddle/platform/gpu.h"
#include "paddle/platform/isa.h"
#include "paddle/platform/place.h"

namespace sparsefluid {

// Without a GPU the CUDA tests are skipped, or fail if SPARSEFLUID_REQUIRE_GPU is set.
class OnTarget : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() != "cuda") return flags::Set("isa", GetParam());
    const gpu::Inventory gpus = gpu::FindDevices();
    if (gpus.names.empty()) {
      ASSERT_EQ(std::getenv("SPARSEFLUID_REQUIRE_GPU"), nullptr) << gpus.why_none;
      GTEST_SKIP() << gpus.why_none;
    }
    place = CUDAPlace(0);
  }
  void TearDown() override { flags::Set("isa", ""); }

  Place place;
};

inline auto EveryTarget() {
  std::vector<std::string> names = {"cuda"};
  for (const Isa isa : SupportedIsas()) names.push_back(ToString(isa));
  return testing::ValuesIn(names);
}

inline auto EachDevice() { return testing::Values("cuda", ToString(SupportedIsas().back())); }

inline std::string TargetName(const testing::TestParamInfo<std::string>& info) {
  return info.param;
}

inline auto FailsWith(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

}  // namespace sparsefluid
