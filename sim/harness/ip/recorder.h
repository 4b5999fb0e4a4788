// Keeps what the core shows on its trace and profile ports, until Python takes it.
// sim/recorder.py defines its macros, from what the core is made of.
#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <cstring>
#include <deque>

#include "unit_log.h"

class Recorder {
 public:
  // 0 until the first run. From there it follows the core's count in that run, and never stops.
  uint64_t cycle = 0;
  UnitLog units;

  // Call these around each cycle's evaluations.
  void begin_cycle() { current_unit_log = &units; }
  void end_cycle() {
    cycle += cycle > 0;
    if (HAS_PROBES) units.end_cycle();
  }

  // Whether to keep the rows of an operation, by its number on the trace port.
  void trace_op(unsigned op, bool keep) { traced_.set(op, keep); }

  // A row is kept as its column, its operation and its wide value, from the top down, and then
  // its cycle.
  void trace(unsigned columns, unsigned op, const void* values) {
    if (!traced_[op]) return;
    for (unsigned column = 0; columns >> column; ++column) {
      if (!((columns >> column) & 1)) continue;
      const unsigned first_bit = WIDE_BITS * column, shift = first_bit % 8;
      uint64_t bits = 0;
      const char* first_byte = static_cast<const char*>(values) + first_bit / 8;
      std::memcpy(&bits, first_byte, (shift + WIDE_BITS + 7) / 8);
      const uint64_t value = (bits >> shift) & ((uint64_t{1} << WIDE_BITS) - 1);
      const uint64_t source = (column << PORT_OP_BITS) | op;
      rows_.push_back((source << WIDE_BITS) | value);
      rows_.push_back(cycle);
    }
  }

  // A span is kept as 32-bit words. Only the latest are, in case nobody asks for them.
  void profile(const void* span) {
    uint32_t words[SPAN_WORDS];
    std::memcpy(words, span, sizeof words);
    spans_.insert(spans_.end(), words, words + SPAN_WORDS);
    if (spans_.size() > SPAN_WORDS * MAX_SPANS) {
      spans_.erase(spans_.begin(), spans_.begin() + SPAN_WORDS);
    }
  }

  // `kind` is 0 for rows, 1 for spans and 2 for the units' stretches.
  uint64_t take(uint32_t kind, int64_t* out, uint64_t room) {
    std::deque<int64_t>& kept = kind == 0 ? rows_ : kind == 1 ? spans_ : units.stretches;
    const uint64_t count = std::min<uint64_t>(room, kept.size());
    std::copy_n(kept.begin(), count, out);
    kept.erase(kept.begin(), kept.begin() + count);
    return count;
  }

 private:
  static constexpr unsigned MAX_SPANS = 1 << 18;
  std::bitset<1 << PORT_OP_BITS> traced_;
  std::deque<int64_t> rows_, spans_;
};
