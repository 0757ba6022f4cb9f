#include "vectors.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>

#include "failure.h"
#include "files.h"

namespace board {
namespace {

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

}  // namespace

void VectorReader::read_bytes(const std::string& name, void* data, std::size_t bytes) {
  const std::string path = stem_ + "." + name + ".bin";
  const File file = open_file(path, "rb");
  if (!file) {
    const std::string reason = std::strerror(errno);
    throw bad_vectors("Cannot read " + path + ": " + reason + ".");
  }
  if (bytes && std::fread(data, 1, bytes, file.get()) < bytes) {
    throw bad_vectors(path + " is too short.");
  }
  checksum_ = adler32(checksum_, data, bytes);
}

void VectorReader::require_checksum(std::uint32_t expected) const {
  if (checksum_ == expected) return;
  throw bad_vectors("The files " + stem_ + ".* are damaged, or from another save.");
}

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

}  // namespace board
