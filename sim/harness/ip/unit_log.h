// Gathers what the probes of sim/probes.py report into stretches of time. sim/recorder.py defines
// PROBES and ARRAY_STATES, from sim/probe_names.py.
#pragma once

#include <array>
#include <cstdint>
#include <deque>

class UnitLog {
 public:
  // Each stretch is kept as: probe, step, place, first cycle, the cycle after its last, and the
  // number of those in which the probe was set.
  std::deque<int64_t> stretches;

  // A stretch bridges gaps of up to `gap` cycles. Outside the cycles from `first` to `last`, unless
  // those are 0, it bridges any gap within an operation.
  void set_detail(uint64_t first, uint64_t last, uint64_t gap) {
    first_cycle_ = first, last_cycle_ = last, gap_cycles_ = gap;
  }

  void note(unsigned probe, uint32_t value) { values_[probe] = value; }

  void end_cycle() {
    if (values_[RUNNING]) {
      if (values_[PLACE] != place_ || now_ + 1 == first_cycle_ || now_ == last_cycle_) {
        close_all();
        place_ = values_[PLACE];
      }
      unsigned state = 0;
      while (!values_[state]) ++state;
      extend(state);
      for (unsigned probe = ARRAY_STATES; probe < RUNNING; ++probe) {
        if (values_[probe]) extend(probe);
      }
      ++now_;
      if (values_[STEP_END]) close_all(), ++step_;
    }
    values_.fill(0);
  }

 private:
  static constexpr unsigned RUNNING = PROBES - 3, STEP_END = PROBES - 2, PLACE = PROBES - 1;

  struct Stretch {
    uint64_t start = 0, end = 0, count = 0;
  };

  void extend(unsigned probe) {
    const bool detailed = !last_cycle_ || (now_ + 1 >= first_cycle_ && now_ < last_cycle_);
    Stretch& stretch = open_[probe];
    if (detailed && now_ - stretch.end > gap_cycles_) close(probe);
    if (!stretch.count++) stretch.start = now_;
    stretch.end = now_ + 1;
  }

  void close(unsigned probe) {
    Stretch& stretch = open_[probe];
    if (!stretch.count) return;
    const uint64_t fields[] = {probe, step_, place_, stretch.start, stretch.end, stretch.count};
    stretches.insert(stretches.end(), std::begin(fields), std::end(fields));
    stretch.count = 0;
  }

  void close_all() {
    for (unsigned probe = 0; probe < RUNNING; ++probe) close(probe);
  }

  std::array<uint32_t, PROBES> values_{};
  std::array<Stretch, PROBES> open_{};
  uint64_t now_ = 0, step_ = 0, place_ = 0;
  uint64_t first_cycle_ = 0, last_cycle_ = 0, gap_cycles_ = 0;
};

// The log of the simulation that this thread is evaluating.
inline thread_local UnitLog* current_unit_log;

extern "C" void note_probe(int number, int value) { current_unit_log->note(number, value); }
