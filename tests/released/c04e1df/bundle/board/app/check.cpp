// run_model check. The vectors go to the chip as they are, past all preprocessing and decoding, so
// a failure here is the model's.
#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "commands.h"
#include "failure.h"
#include "files.h"
#include "offline_model.h"

namespace board {
namespace {

struct Sample {
  std::vector<std::vector<unsigned char>> inputs;  // In the chip's layout and type.
  std::vector<std::vector<float>> outputs;         // Simulated, in the chip's layout.
};

Failure bad_vectors(const std::string& cause) {
  return Failure("board-bad-vectors", cause,
                 "Copy board/vectors from the offline folder that this program was built from, or "
                 "name it with --vectors.");
}

std::uint32_t adler32(std::uint32_t so_far, const void* data, std::size_t count) {
  const unsigned char* bytes = static_cast<const unsigned char*>(data);
  std::uint32_t sum = so_far & 0xffff;
  std::uint32_t sum_of_sums = so_far >> 16;
  for (std::size_t i = 0; i < count; ++i) {
    sum = (sum + bytes[i]) % 65521;
    sum_of_sums = (sum_of_sums + sum) % 65521;
  }
  return sum_of_sums << 16 | sum;
}

template <typename Value>
std::vector<Value> read_vector(const std::string& path, std::size_t count,
                               std::uint32_t& checksum) {
  const File file = open_file(path, "rb");
  if (!file) {
    const std::string reason = std::strerror(errno);
    throw bad_vectors("Cannot read " + path + ": " + reason + ".");
  }
  std::vector<Value> values(count);
  if (std::fread(values.data(), sizeof(Value), count, file.get()) < count) {
    throw bad_vectors(path + " is too short.");
  }
  checksum = adler32(checksum, values.data(), count * sizeof(Value));
  return values;
}

Sample read_sample(const std::string& folder, std::size_t number, const Config& config) {
  const std::string stem = folder + "/sample" + std::to_string(number);
  const auto count = [&](const TensorSpec& spec) {
    return count_of(spec.board_shape) / config.vectors.copies;
  };
  Sample sample;
  std::uint32_t checksum = 1;
  for (const TensorSpec& spec : config.inputs) {
    const std::string path = stem + ".input" + std::to_string(sample.inputs.size()) + ".bin";
    const std::size_t bytes = count(spec) * size_of(spec.type);
    sample.inputs.push_back(read_vector<unsigned char>(path, bytes, checksum));
  }
  for (const TensorSpec& spec : config.outputs) {
    const std::string path = stem + ".output" + std::to_string(sample.outputs.size()) + ".bin";
    sample.outputs.push_back(read_vector<float>(path, count(spec), checksum));
  }
  if (checksum != config.vectors.checksums[number]) {
    throw bad_vectors("The files " + stem + ".* are damaged, or from another save.");
  }
  return sample;
}

// The length of the difference, as a share of the expected vector's. Equal infinities agree, as in
// a mask; NaN agrees with nothing.
double relative_error(const std::vector<float>& expected, const std::vector<float>& actual) {
  double signal = 0;
  double noise = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double want = expected[i];
    const double gap = want == actual[i] ? 0 : want - actual[i];
    signal += std::isinf(want) ? 0 : want * want;
    noise += gap * gap;
  }
  return std::isfinite(noise) ? std::sqrt(noise / std::max(signal, 1e-24)) : INFINITY;
}

// Runs one batch, in which the samples take turns from `first` on. Raises each output's `worst`.
void run_batch(OfflineModel& model, const std::vector<Sample>& samples, std::size_t first,
               int copies, std::vector<double>& worst) {
  const auto sample_at = [&](int place) -> const Sample& {
    return samples[(first + place) % samples.size()];
  };
  for (int place = 0; place < copies; ++place) {
    const auto& inputs = sample_at(place).inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      unsigned char* batch = static_cast<unsigned char*>(model.input(i).data());
      std::copy(inputs[i].begin(), inputs[i].end(), batch + place * inputs[i].size());
    }
  }
  model.run();
  for (int place = 0; place < copies; ++place) {
    const auto& expected = sample_at(place).outputs;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      std::vector<float> actual(expected[i].size());
      model.outputs()[i].read(place * actual.size(), 1, actual);
      worst[i] = std::max(worst[i], relative_error(expected[i], actual));
    }
  }
}

}  // namespace

void check(const Config& config, const Options& options) {
  OfflineModel model(options.model, config, options.card);
  std::printf("The card is an %s, and %s has the manifest's tensors.\n", config.chip,
              options.model.c_str());

  std::vector<Sample> samples;
  for (std::size_t number = 0; number < config.vectors.checksums.size(); ++number) {
    samples.push_back(read_sample(options.vectors, number, config));
  }
  std::vector<double> worst(config.outputs.size());
  for (std::size_t first = 0; first < samples.size(); ++first) {
    run_batch(model, samples, first, config.vectors.copies, worst);
  }

  bool has_passed = true;
  for (std::size_t i = 0; i < worst.size(); ++i) {
    const double limit = config.vectors.limits[i];
    std::printf("  output %zu (%s) is off by %.2f%%; the limit is %.2f%%\n", i,
                config.outputs[i].name, 100 * worst[i], 100 * limit);
    has_passed = has_passed && worst[i] <= limit;
  }
  if (!has_passed) {
    throw Failure("board-check-failed",
                  "FAIL: the card's outputs are not the simulated ones. The offline model is at "
                  "fault, since no preprocessing or decoding took part.",
                  "Compile model.cambricon again from this bundle. If it still fails, `python "
                  "compile.py --mode layerwise` on a card names the first layer that departs.");
  }
  std::printf("PASS: the card gives the simulated outputs for %zu test %s.\n", samples.size(),
              samples.size() == 1 ? "sample" : "samples");
}

}  // namespace board
