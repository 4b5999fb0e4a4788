// A simulation's waveform: a VCD, or with VM_TRACE_FST an FST. Without VM_TRACE it does nothing.
#pragma once
#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "verilated.h"

#if VM_TRACE
#if VM_TRACE_FST
#include "verilated_fst_c.h"
#else
#include "verilated_vcd_c.h"

// Keeps the first error, and drops all that is written after it. Verilator's own file deadlocks
// while it reports a full disk.
struct VcdFile : VerilatedVcdFile {
  int error = 0;  // An `errno`.

  bool open(const std::string& name) override {
    const bool opened = VerilatedVcdFile::open(name);
    if (!opened) error = errno;
    return opened;
  }

  ssize_t write(const char* bytes, ssize_t size) override {
    if (error) return size;
    const ssize_t written = VerilatedVcdFile::write(bytes, size);
    if (written >= 0 || errno == EAGAIN || errno == EINTR) return written;
    error = errno;
    return size;
  }
};
#endif

class Waveform {
 public:
  // It holds the cycles from `first` to `last`, or all that there are if `last` is 0.
  template <class Top>
  void open(Top& top, const char* path, uint64_t first, uint64_t last, double period_ps) {
    first_ = first, last_ = last, period_ps_ = period_ps;
    top.contextp()->traceEverOn(true);
    top.trace(&trace_, 99);
    trace_.open(path);
  }

  // `cycle` is the recorder's, `elapsed` counts from power-up, and `phase` is from 0 to 1.
  void dump(uint64_t cycle, uint64_t elapsed, double phase) {
    const uint64_t shown = cycle + (phase >= 1);
    if (!trace_.isOpen() || (last_ && (!cycle || shown < first_ || shown > last_))) return;
    time_ps_ = std::max<uint64_t>(((last_ ? cycle : elapsed) + phase) * period_ps_, time_ps_ + 1);
    trace_.dump(time_ps_);
  }

  // Returns the `errno` of the first failure that is known, or 0. Python checks an FST's blocks.
  int flush() {
#if VM_TRACE_FST
    return 0;
#else
    trace_.flush();
    return file_.error;
#endif
  }

  void close() {
    // An FST with no values is not whole, and the run may have ended before the window.
    if (trace_.isOpen() && !time_ps_) trace_.dump(1);
    trace_.close();
  }

 private:
#if VM_TRACE_FST
  VerilatedFstC trace_;
#else
  VcdFile file_;
  VerilatedVcdC trace_{&file_};
#endif
  uint64_t first_ = 0, last_ = 0, time_ps_ = 0;
  double period_ps_ = 0;
};
#else
struct Waveform {
  template <class Top> void open(Top&, const char*, uint64_t, uint64_t, double) {}
  void dump(uint64_t, uint64_t, double) {}
  int flush() { return 0; }
  void close() {}
};
#endif
