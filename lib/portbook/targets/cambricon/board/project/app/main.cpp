#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "commands.h"
#include "failure.h"

namespace board {
namespace {

const char* const kHelp =
    "run_model check            run the test vectors, and compare with the simulated outputs\n"
    "run_model run IN OUT       run the inputs that `portbook measure` wrote\n"
    "run_model bench [PHOTO]    time each stage\n"
    "run_model PHOTO...         print the answer for binary PPM or PGM photos\n"
    "\n"
    "  --model FILE     the offline model (model.cambricon)\n"
    "  --vectors DIR    the test vectors (board/vectors)\n"
    "  --card N         which card to use (0)\n"
    "  --threshold P    the score from which a box counts (the manifest's)\n"
    "  --out DIR        where masks and undecoded outputs go (.)\n"
    "  --runs N         how often bench runs (50)\n"
    "\n"
    "The model and the vectors are in the offline folder: two above a program in board/build/,\n"
    "and otherwise the current one.\n";

Failure bad_usage(const std::string& cause) {
  return Failure("board-usage", cause, "See `run_model --help`.");
}

std::string offline_folder() {
  char program[PATH_MAX] = {};
  if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) return ".";
  const std::string path = program;
  const std::string folder = path.substr(0, path.rfind('/'));
  const std::string place = "/board/build";
  const std::size_t start = folder.rfind(place);
  const bool is_there = start != std::string::npos && start + place.size() == folder.size();
  return is_there ? folder.substr(0, start) : ".";
}

int whole_number(const std::string& option, const std::string& text, int least) {
  const int most = 1000000;
  char* end = nullptr;
  const long number = std::strtol(text.c_str(), &end, 10);
  if (text.empty() || *end || number < least || number > most) {
    throw bad_usage(option + " takes a whole number from " + std::to_string(least) + " to " +
                    std::to_string(most) + ", not " + text + ".");
  }
  return static_cast<int>(number);
}

void set_threshold(const std::string& text, Config& config) {
  if (config.detector.levels.empty()) throw bad_usage("--threshold is only for boxes.");
  char* end = nullptr;
  const float score = std::strtof(text.c_str(), &end);
  if (*end || !(0 < score && score < 1)) {
    throw bad_usage("--threshold takes a number between 0 and 1, not " + text + ".");
  }
  config.detector.confidence = score;
}

void set_option(const std::string& option, const std::string& value, Options& options,
                Config& config) {
  if (option == "--model") {
    options.model = value;
  } else if (option == "--vectors") {
    options.vectors = value;
  } else if (option == "--out") {
    options.out = value;
  } else if (option == "--card") {
    options.card = whole_number(option, value, 0);
  } else if (option == "--runs") {
    options.runs = whole_number(option, value, 1);
  } else if (option == "--threshold") {
    set_threshold(value, config);
  } else {
    throw bad_usage("There is no option " + option + ".");
  }
}

void run(const std::vector<std::string>& arguments) {
  Config config = model_config();
  Options options;
  options.model = offline_folder() + "/model.cambricon";
  options.vectors = offline_folder() + "/board/vectors";
  std::vector<std::string> words;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (argument == "--help" || argument == "-h") {
      std::fputs(kHelp, stdout);
      return;
    }
    if (argument.compare(0, 2, "--") != 0) {
      words.push_back(argument);
    } else if (i + 1 < arguments.size()) {
      set_option(argument, arguments[++i], options, config);
    } else {
      throw bad_usage(argument + " is no option, or lacks its value.");
    }
  }

  if (words.empty()) throw bad_usage("Name a photo, or say check, run or bench.");
  if (words[0] == "check") {
    if (words.size() > 1) throw bad_usage("check takes no photo.");
    check(config, options);
  } else if (words[0] == "run") {
    if (words.size() != 3) throw bad_usage("run takes two folders: IN and OUT.");
    run_inputs(config, options, words[1], words[2]);
  } else if (words[0] == "bench") {
    if (words.size() > 2) throw bad_usage("bench takes at most one photo.");
    options.photos.assign(words.begin() + 1, words.end());
    bench(config, options);
  } else {
    options.photos = words;
    answer_photos(config, options);
  }
}

int report(const Failure& failure) {
  std::fflush(stdout);  // So that a log has both in order.
  std::fprintf(stderr, "run_model: %s\n", failure.what());
  return EXIT_FAILURE;
}

}  // namespace
}  // namespace board

int main(int argc, char** argv) {
  try {
    board::run(std::vector<std::string>(argv + 1, argv + argc));
    return EXIT_SUCCESS;
  } catch (const board::Failure& failure) {
    return board::report(failure);
  } catch (const std::bad_alloc&) {
    return board::report(
        board::Failure("board-no-memory", "The host ran out of memory.",
                       "Close other programs, use a smaller photo, or lower batch_size."));
  }
}
