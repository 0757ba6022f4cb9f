// run_model check. The vectors go to the chip as they are, past all preprocessing and decoding, so
// a failure here is the model's.
#include <algorithm>
#include <cstdio>

#include "commands.h"
#include "failure.h"
#include "offline_model.h"
#include "vectors.h"

namespace board {
namespace {

struct Sample {
  std::vector<std::vector<unsigned char>> inputs;  // In the manifest's layout and type.
  std::vector<std::vector<float>> outputs;         // Simulated, in the chip's layout.
};

Sample read_sample(const std::string& folder, std::size_t number, const Config& config) {
  const auto count = [&](const TensorSpec& spec) {
    return count_of(spec.board_shape) / config.vectors.copies;
  };
  VectorReader reader(folder + "/sample" + std::to_string(number));
  Sample sample;
  for (const TensorSpec& spec : config.inputs) {
    const std::string name = "input" + std::to_string(sample.inputs.size());
    sample.inputs.push_back(reader.read<unsigned char>(name, count(spec) * size_of(spec.type)));
  }
  for (const TensorSpec& spec : config.outputs) {
    const std::string name = "output" + std::to_string(sample.outputs.size());
    sample.outputs.push_back(reader.read<float>(name, count(spec)));
  }
  reader.require_checksum(config.vectors.checksums[number]);
  return sample;
}

// Runs one batch, in which the samples take turns from `first` on. Raises each output's `worst`.
void run_batch(OfflineModel& model, const std::vector<Sample>& samples, std::size_t first,
               const Config& config, std::vector<double>& worst) {
  const int copies = config.vectors.copies;
  const auto sample_at = [&](int place) -> const Sample& {
    return samples[(first + place) % samples.size()];
  };
  for (std::size_t i = 0; i < config.inputs.size(); ++i) {
    Tensor batch(config.inputs[i]);
    unsigned char* next = static_cast<unsigned char*>(batch.data());
    for (int place = 0; place < copies; ++place) {
      const std::vector<unsigned char>& input = sample_at(place).inputs[i];
      next = std::copy(input.begin(), input.end(), next);
    }
    model.input(i).assign(batch);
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
    run_batch(model, samples, first, config, worst);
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
                  "compile.py --mode layerwise` on a card names the first layer that differs. "
                  "The SDK's sigmoid, tanh, softmax and small average pools are approximate.");
  }
  check_decoding(config, options);
  std::printf("PASS: the card gives the simulated outputs for %zu test %s.\n", samples.size(),
              samples.size() == 1 ? "sample" : "samples");
}

}  // namespace board
