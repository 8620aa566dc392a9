// attention MODEL USER FILM [EARLIER_FILM ...]
//
// Prints the chance that the user likes the film, by the model that examples/attention.py saves. A
// program that has no recipe takes its feeds by name.
#include <iomanip>
#include <iostream>

#include "paddle/executor/scorer.h"

using sparsefluid::LoD;
using sparsefluid::Tensor;

int main(int argc, char** argv) try {
  sparsefluid::Require(argc >= 4, "usage: attention MODEL USER FILM [EARLIER_FILM ...]");
  const std::vector<int64_t> user = {std::stoll(argv[2])}, film = {std::stoll(argv[3])};
  std::vector<int64_t> history;
  for (int i = 4; i < argc; ++i) history.push_back(std::stoll(argv[i]));

  const sparsefluid::Scorer scorer(argv[1]);
  const std::vector<sparsefluid::LoDTensor> targets = scorer.Run(
      {{"user", Tensor::FromVector(user)},
       {"film", Tensor::FromVector(film)},
       {"history", {Tensor::FromVector(history), LoD::FromLengths({{std::ssize(history)}})}}});
  std::cout << std::setprecision(9) << targets[0].ToVector<float>()[0] << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
