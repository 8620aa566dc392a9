// serve MODEL < requests
//
// Each line is a JSON object of cells, such as {"user": "ann", "price": 2.5}. Prints its scores, by
// the newest version of the model. A server's threads could all share the one Scorer.
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "paddle/executor/scorer.h"

int main(int argc, char** argv) try {
  sparsefluid::Require(argc == 2, "usage: serve MODEL < requests");
  const sparsefluid::Scorer scorer(argv[1], {.watch = true});
  for (std::string line; std::getline(std::cin >> std::ws, line);) {
    const auto request = nlohmann::json::parse(line);
    std::vector<std::string> texts;
    for (const std::string& feature : scorer.features()) {
      sparsefluid::Require(request.contains(feature), "there is no column \"", feature, "\"");
      const nlohmann::json& cell = request[feature];
      texts.push_back(cell.is_string() ? cell.get<std::string>()
                      : cell.is_null() ? ""
                                       : cell.dump());
    }
    std::vector<double> scores(scorer.labels().size());
    scorer.Score(std::vector<std::string_view>(texts.begin(), texts.end()), scores);
    for (const double& score : scores) {
      std::cout << std::setprecision(17) << score << (&score == &scores.back() ? '\n' : ' ');
    }
    std::cout.flush();
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
