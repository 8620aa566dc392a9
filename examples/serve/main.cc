// serve MODEL < requests
//
// Each line is a JSON object of cells, such as {"user": "ann", "price": 2.5}. Prints their scores,
// which several threads work out, as a server's would.
#include <future>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "click_model.h"

namespace {

constexpr size_t kThreads = 4;

Sample Parse(const std::string& line) {
  Sample sample;
  for (const auto& [column, cell] : nlohmann::json::parse(line).get<nlohmann::json::object_t>()) {
    sample[column] = cell.is_string() ? cell.get<std::string>() : cell.is_null() ? "" : cell.dump();
  }
  return sample;
}

}  // namespace

int main(int argc, char** argv) try {
  sparsefluid::Require(argc == 2, "usage: serve MODEL < requests");
  const ClickModel model(argv[1]);
  std::vector<Sample> samples;
  for (std::string line; std::getline(std::cin >> std::ws, line);) samples.push_back(Parse(line));

  std::vector<std::future<std::vector<double>>> parts;
  for (size_t i = 0; i < kThreads; ++i) {
    const std::span<const Sample> part(samples.data() + samples.size() * i / kThreads,
                                       samples.data() + samples.size() * (i + 1) / kThreads);
    parts.push_back(std::async(std::launch::async, [&model, part] {
      sparsefluid::Executor executor(sparsefluid::CPUPlace());
      return model.Score(executor, part);
    }));
  }
  for (auto& part : parts) {
    for (const double score : part.get()) std::cout << std::setprecision(17) << score << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
