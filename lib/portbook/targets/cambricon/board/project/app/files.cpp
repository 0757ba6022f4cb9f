#include "files.h"

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>

#include "failure.h"

namespace board {
namespace {

const long long kMostPixels = 8192 * 8192;

Failure bad_photo(const std::string& cause) {
  return Failure("board-bad-photo", cause,
                 "Convert it from the original: convert photo.jpg -auto-orient -depth 8 photo.ppm");
}

// A comment counts as the line end that closes it.
int next_in_header(std::FILE* file) {
  int character = std::fgetc(file);
  if (character != '#') return character;
  while (character != '\n' && character != '\r' && character != EOF) character = std::fgetc(file);
  return character;
}

// Reads the one white space after the number too.
int header_number(std::FILE* file, const std::string& path) {
  int character = next_in_header(file);
  while (std::isspace(character)) character = next_in_header(file);
  int number = 0;
  for (int digits = 0; std::isdigit(character) && digits < 9; ++digits) {
    number = number * 10 + (character - '0');
    character = next_in_header(file);
  }
  if (number == 0 || !std::isspace(character)) {
    throw bad_photo("The header of " + path + " is cut off or damaged.");
  }
  return number;
}

}  // namespace

Image read_photo(const std::string& path) {
  const File file = open_file(path, "rb");
  char magic[3] = {};
  if (!file || (std::fread(magic, 1, 2, file.get()) < 2 && std::ferror(file.get()))) {
    const std::string reason = std::strerror(errno);
    throw Failure("board-bad-photo", "Cannot read " + path + ": " + reason + ".",
                  "Check the path.");
  }
  const bool is_grey = std::strcmp(magic, "P5") == 0;
  if (!is_grey && std::strcmp(magic, "P6") != 0) {
    throw bad_photo(path + " is no binary PPM or PGM, which start with P6 or P5.");
  }
  const int width = header_number(file.get(), path);
  const int height = header_number(file.get(), path);
  const int white = header_number(file.get(), path);
  if (white != 255) {
    throw bad_photo("White in " + path + " is " + std::to_string(white) + ", and not 255.");
  }
  if (std::max(width, height) > kLongestSide || 1LL * width * height > kMostPixels) {
    throw Failure("board-bad-photo", path + " is " + shape_text({width, height}) + ".",
                  "Shrink it to at most 8192x8192 pixels in all, and 65536 on a side.");
  }

  Image photo(width, height, is_grey ? PixelFormat::Grey : PixelFormat::Rgb);
  const std::size_t found = std::fread(photo.pixels.data(), 1, photo.pixels.size(), file.get());
  if (found < photo.pixels.size()) {
    throw bad_photo(path + " is cut off: it has " + std::to_string(found) + " of its " +
                    std::to_string(photo.pixels.size()) + " bytes of pixels.");
  }
  // A header that ends in CR LF would shift every colour by a byte.
  if (std::fgetc(file.get()) != EOF) {
    throw bad_photo(path + " is longer than its header says, as after saving it in text mode.");
  }
  return photo;
}

void write_mask(const std::string& path, const Mask& mask) {
  const auto needs_16_bits = [](int number) { return 254 < number && number != Mask::kUnseen; };
  const bool is_wide = std::any_of(mask.classes.begin(), mask.classes.end(), needs_16_bits);
  std::string bytes = "P5\n" + std::to_string(mask.width) + " " + std::to_string(mask.height) +
                      (is_wide ? "\n65535\n" : "\n255\n");
  for (int number : mask.classes) {
    if (is_wide) bytes += static_cast<char>(number >> 8);
    bytes += static_cast<char>(number & 0xff);
  }
  write_file(path, bytes.data(), bytes.size());
}

void write_file(const std::string& path, const void* data, std::size_t bytes) {
  const std::string draft = path + ".writing";
  const File file = open_file(draft, "wb");
  const bool is_written = file && std::fwrite(data, 1, bytes, file.get()) == bytes &&
                          std::fflush(file.get()) == 0 &&
                          std::rename(draft.c_str(), path.c_str()) == 0;
  if (is_written) return;
  const std::string reason = std::strerror(errno);
  std::remove(draft.c_str());
  throw Failure("board-cannot-write", "Cannot write " + path + ": " + reason + ".",
                "With --out or OUT, name a folder that exists and has free space.");
}

}  // namespace board
