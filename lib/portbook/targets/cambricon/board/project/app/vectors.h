// Reading the test vectors, and comparing with them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace board {

// Reads the files STEM.NAME.bin of one sample, which share a checksum.
class VectorReader {
 public:
  explicit VectorReader(const std::string& stem) : stem_(stem) {}

  template <typename Value>
  std::vector<Value> read(const std::string& name, std::size_t count) {
    std::vector<Value> values(count);
    read_bytes(name, values.data(), count * sizeof(Value));
    return values;
  }

  // Of all that has been read.
  void require_checksum(std::uint32_t expected) const;

 private:
  void read_bytes(const std::string& name, void* data, std::size_t bytes);

  std::string stem_;
  std::uint32_t checksum_ = 1;
};

// The length of the difference, as a share of the expected vector's. Equal infinities agree, as in
// a mask; NaN agrees with nothing.
double relative_error(const std::vector<float>& expected, const std::vector<float>& actual);

}  // namespace board
