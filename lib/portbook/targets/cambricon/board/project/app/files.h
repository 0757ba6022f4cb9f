// The files that the command line reads and writes.
#pragma once

#include <cstdio>
#include <memory>
#include <string>

#include "image.h"
#include "scores.h"

namespace board {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

// Null if it fails, and errno says why.
inline File open_file(const std::string& path, const char* mode) {
  return File(std::fopen(path.c_str(), mode), std::fclose);
}

// A binary PPM or PGM of 8 bits.
Image read_photo(const std::string& path);

// A PGM of class numbers, of 16 bits if one is above 254. Unseen pixels have the largest value.
void write_mask(const std::string& path, const Mask& mask);

// An interruption leaves the file as it was.
void write_file(const std::string& path, const void* data, std::size_t bytes);

}  // namespace board
