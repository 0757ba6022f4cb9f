// run_model PHOTO...
#include <algorithm>
#include <cstdio>
#include <set>

#include "answer.h"
#include "commands.h"
#include "failure.h"
#include "files.h"
#include "offline_model.h"
#include "preprocess.h"

namespace board {
namespace {

std::string file_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

// Results are named after their photos.
void require_distinct_names(const std::vector<std::string>& photos) {
  std::set<std::string> seen;
  for (const std::string& photo : photos) {
    if (seen.insert(file_name(photo)).second) continue;
    throw Failure("board-usage", "Two photos are called " + file_name(photo) + ".",
                  "Run them apart, each with its own --out.");
  }
}

std::string class_text(int number, const Config& config) {
  const std::string name = name_of(number, config);
  return "class " + std::to_string(number) + (name.empty() ? "" : " (" + name + ")");
}

void print_classes(const std::vector<ClassScore>& classes, const Config& config) {
  std::printf("the top classes\n");
  for (const ClassScore& top : classes) {
    std::printf("  %10.4f  %s\n", top.score, class_text(top.number, config).c_str());
  }
}

void print_boxes(const std::vector<Box>& boxes, const Config& config) {
  std::printf("%zu %s", boxes.size(), boxes.size() == 1 ? "box" : "boxes");
  if (!config.detector.levels.empty()) std::printf(" with a score from %g", config.detector.confidence);
  std::printf("\n");
  for (const Box& box : boxes) {
    std::printf("  %.3f  x1 %6.1f  y1 %6.1f  x2 %6.1f  y2 %6.1f  %s\n", box.score, box.x1, box.y1,
                box.x2, box.y2, class_text(box.class_number, config).c_str());
  }
}

void save_mask(const Mask& mask, const Config& config, const std::string& path) {
  write_mask(path, mask);
  std::printf("a mask, in %s\n", path.c_str());
  std::vector<std::size_t> areas(Mask::kUnseen + 1);
  for (int number : mask.classes) ++areas[number];
  for (int number = 0; number <= Mask::kUnseen; ++number) {
    if (areas[number] == 0) continue;
    const std::string what = number == Mask::kUnseen ? "cropped away" : class_text(number, config);
    std::printf("  %5.1f%%  %s\n", 100.0 * areas[number] / mask.classes.size(), what.c_str());
  }
}

void save_floats(const Answer& answer, const Config& config, const std::string& stem) {
  const std::vector<Floats>& outputs = answer.floats;
  if (answer.is_own) {
    std::printf("the floats of own_decode\n");
  } else {
    std::printf("not decoded, since %s and src/own_decode.cpp is not filled in. ",
                config.why_floats);
    std::printf("These are the chip's outputs, as NCHW floats\n");
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::vector<float>& values = outputs[i].values;
    const std::string path = stem + ".output" + std::to_string(i) + ".f32";
    write_file(path, values.data(), values.size() * sizeof(float));
    const char* name = answer.is_own ? "floats" : config.outputs[i].name;
    std::printf("  %s  %s, in %s\n", shape_text(outputs[i].shape).c_str(), name, path.c_str());
  }
}

void show(const Answer& answer, const std::string& photo, const Config& config,
          const Options& options) {
  const std::string stem = options.out + "/" + file_name(photo);
  std::printf("%s: ", photo.c_str());
  switch (answer.kind) {
    case AnswerKind::Classes: return print_classes(answer.classes, config);
    case AnswerKind::Boxes:
    case AnswerKind::Yolov5:
    case AnswerKind::Yolov8: return print_boxes(answer.boxes, config);
    case AnswerKind::Mask: return save_mask(answer.mask, config, stem + ".mask.pgm");
    case AnswerKind::Floats: return save_floats(answer, config, stem);
    case AnswerKind::Text:
      const bool is_numbers = config.names.empty() && !answer.is_own;
      std::printf(is_numbers ? "the classes \"%s\"\n" : "\"%s\"\n", answer.text.c_str());
  }
}

}  // namespace

void answer_photos(const Config& config, const Options& options) {
  const std::vector<std::string>& photos = options.photos;
  require_photo_input(config);
  if (config.answer == AnswerKind::Mask || config.answer == AnswerKind::Floats) {
    require_distinct_names(photos);
  }
  OfflineModel model(options.model, config, options.card);

  for (std::size_t first = 0; first < photos.size(); first += config.batch) {
    // In a last, short batch the other items keep what they held, and nobody reads their outputs.
    const int count = std::min<std::size_t>(config.batch, photos.size() - first);
    std::vector<Placement> placements;
    for (int item = 0; item < count; ++item) {
      const Image photo = read_photo(photos[first + item]);
      placements.push_back(preprocess(photo.view(), config, model.input(0), item));
    }
    model.run();
    for (int item = 0; item < count; ++item) {
      const Answer answer = decode(model.outputs(), config, placements[item], item);
      show(answer, photos[first + item], config, options);
    }
  }
}

}  // namespace board
