// run_model run IN OUT. The files have the manifest's layout and type, whatever the model lists.
#include <sys/stat.h>

#include <chrono>
#include <cstdio>
#include <fstream>

#include "commands.h"
#include "failure.h"
#include "files.h"
#include "offline_model.h"

namespace board {
namespace {

// What `portbook measure` writes beside the inputs.
struct Stamp {
  std::string bundle;
  int batches = 0;
  std::string samples;
};

Failure bad_inputs(const std::string& cause) {
  return Failure("board-bad-inputs", cause,
                 "Write the inputs with `portbook measure RUN`, copy all of RUN/board-inputs here, "
                 "and use the program and the model from RUN/offline.");
}

Stamp read_stamp(const std::string& folder, const Config& config) {
  Stamp stamp;
  std::ifstream file(folder + "/stamp");
  if (!(file >> stamp.bundle >> stamp.batches >> stamp.samples)) {
    throw bad_inputs(folder + "/stamp is missing or damaged.");
  }
  if (stamp.bundle != config.stamp) {
    throw bad_inputs("The inputs in " + folder + " are for another bundle than this program is.");
  }
  return stamp;
}

std::string file_for(const std::string& folder, int batch, std::size_t index) {
  return folder + "/" + std::to_string(batch) + "." + std::to_string(index) + ".bin";
}

Tensor read_input(const std::string& path, const TensorSpec& spec) {
  Tensor input(spec);
  const File file = open_file(path, "rb");
  if (!file) throw bad_inputs(path + " is missing, or cannot be read.");
  if (std::fread(input.data(), 1, input.byte_count(), file.get()) < input.byte_count() ||
      std::fgetc(file.get()) != EOF) {
    throw bad_inputs(path + " does not have " + std::to_string(input.byte_count()) + " bytes.");
  }
  return input;
}

bool exists(const std::string& path) { return std::ifstream(path).good(); }

// Inputs and outputs have the same names. Only outputs have timings beside them.
void prepare_for_outputs(const std::string& folder) {
  if (exists(folder + "/stamp") && !exists(folder + "/timings.txt")) {
    throw Failure("board-usage", folder + " holds inputs.", "Name another folder as OUT.");
  }
  mkdir(folder.c_str(), 0777);                // If this fails, the first write says why.
  std::remove((folder + "/stamp").c_str());  // Or an interrupted run would look finished.
}

void write_text(const std::string& path, const std::string& text) {
  write_file(path, text.data(), text.size());
}

}  // namespace

void run_inputs(const Config& config, const Options& options, const std::string& in,
                const std::string& out) {
  const Stamp stamp = read_stamp(in, config);
  if (exists(in + "/timings.txt")) throw bad_inputs(in + " holds outputs.");
  OfflineModel model(options.model, config, options.card);
  prepare_for_outputs(out);
  model.run();  // The first run may be slower.

  std::string timings;
  for (int batch = 0; batch < stamp.batches; ++batch) {
    for (std::size_t i = 0; i < config.inputs.size(); ++i) {
      model.input(i).assign(read_input(file_for(in, batch, i), config.inputs[i]));
    }
    const auto start = std::chrono::steady_clock::now();
    model.run();
    const std::chrono::duration<double, std::milli> taken =
        std::chrono::steady_clock::now() - start;
    timings += std::to_string(taken.count()) + "\n";
    for (std::size_t i = 0; i < config.outputs.size(); ++i) {
      Tensor output(config.outputs[i]);
      output.assign(model.outputs()[i]);
      write_file(file_for(out, batch, i), output.data(), output.byte_count());
    }
  }
  write_text(out + "/timings.txt", timings);
  write_text(out + "/stamp",
             stamp.bundle + " " + std::to_string(stamp.batches) + " " + stamp.samples + "\n");
  std::printf("Ran %d batches. Copy %s back, and judge it with: portbook measure RUN OUT\n",
              stamp.batches, out.c_str());
}

}  // namespace board
