// run_model bench [PHOTO]
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "answer.h"
#include "commands.h"
#include "files.h"
#include "offline_model.h"
#include "preprocess.h"

namespace board {
namespace {

// One part of the work on a batch, and how long it took each time.
class Stage {
 public:
  explicit Stage(const char* name) : name(name) {}

  template <typename Work>
  void time(Work work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double, std::milli> taken =
        std::chrono::steady_clock::now() - start;
    milliseconds_.push_back(taken.count());
  }

  bool has_run() const { return !milliseconds_.empty(); }

  double median() {
    std::sort(milliseconds_.begin(), milliseconds_.end());
    return milliseconds_[milliseconds_.size() / 2];
  }

  const char* const name;

 private:
  std::vector<double> milliseconds_;
};

}  // namespace

void bench(const Config& config, const Options& options) {
  const bool has_photo = !options.photos.empty();
  if (has_photo) require_photo_input(config);
  const bool takes_photos = !config.preprocessing.why_not;
  const Image photo =
      has_photo ? read_photo(options.photos[0]) : Image(1280, 720, PixelFormat::Rgb);
  OfflineModel model(options.model, config, options.card);
  model.run();  // The first run may be slower.

  Stage preprocessing("preprocessing");
  Stage copy_in("copy to the card");
  Stage chip("chip");
  Stage copy_out("copy from the card");
  Stage decoding("decoding");
  Placement placement = {};
  bool is_own = false;
  for (int run = 0; run < options.runs; ++run) {
    if (takes_photos) {
      preprocessing.time([&] {
        for (int item = 0; item < config.batch; ++item) {
          placement = preprocess(photo.view(), config, model.input(0), item);
        }
      });
    }
    copy_in.time([&] { model.copy_in(); });
    chip.time([&] { model.compute(); });
    copy_out.time([&] { model.copy_out(); });
    decoding.time([&] {
      for (int item = 0; item < config.batch; ++item)
        is_own = decode(model.outputs(), config, placement, item).is_own;
    });
  }

  const std::string frame = has_photo ? options.photos[0] : "a black frame";
  const std::string input = frame + " of " + shape_text({photo.width, photo.height});
  std::printf("A batch of %d, on %s; medians of %d runs:\n", config.batch,
              takes_photos ? input.c_str() : "zeros", options.runs);
  double total = 0;
  for (Stage* stage : {&preprocessing, &copy_in, &chip, &copy_out, &decoding}) {
    if (!stage->has_run()) continue;
    std::printf("  %-18s %9.3f ms\n", stage->name, stage->median());
    total += stage->median();
  }
  std::printf("%.1f frames per second, with one stage after the other.\n",
              1000 * config.batch / total);
  if (config.answer == AnswerKind::Floats && !is_own) {
    std::printf("Decoding here only makes NCHW floats, since %s.\n", config.why_floats);
  }
  std::printf("If the chip is slow, see \"Speed\" in README.md: layer fusion may be off.\n");
}

}  // namespace board
