// What run_model does. Each throws a Failure if it cannot.
#pragma once

#include <string>
#include <vector>

#include "config.h"

namespace board {

struct Options {
  std::string model;
  std::string vectors;
  std::string out = ".";
  int card = 0;
  int runs = 50;
  std::vector<std::string> photos;
};

void check(const Config& config, const Options& options);
void check_decoding(const Config& config, const Options& options);
void run_inputs(const Config& config, const Options& options, const std::string& in,
                const std::string& out);
void bench(const Config& config, const Options& options);
void answer_photos(const Config& config, const Options& options);

}  // namespace board
