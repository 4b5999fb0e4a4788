// A board at its pins, as a library for sim/board/circuit.py: the clocks, the far end of the
// serial line, the memory's chip, any button, and a pseudo-terminal.
//
// chip.h is the text that the board's memory gives as its `chip_model`. It defines:
//
//     struct Chip {
//       explicit Chip(uint64_t clock_hz);  // The core's clock.
//       // Asserts or releases the resets of the memory's own clock domains.
//       void reset(Vvirtual_board& top, bool level);
//       // What happens between two rising edges of the core's clock, which is now low. It must call
//       // `evaluate(phase)` at least once, with the time since the last edge, from 0 to 1.
//       template <class Evaluate> void cycle(Vvirtual_board& top, Evaluate evaluate);
//       const char* violation();  // The first rule that has been broken, or "".
//       void preload(uint64_t address, const uint8_t* bytes, uint64_t size);
//       // Only if it defines CHIP_HAS_SETTINGS. Returns false for a name that it does not know.
//       bool set(const char* name, double value);
//     };
#include <memory>
#include <vector>

#include "Vvirtual_board.h"
#include "chip.h"
#include "pty_bridge.h"
#include "recorder.h"
#include "uart_model.h"
#include "verilated.h"
#include "waveform.h"

constexpr int RESET_CYCLES = 8;

struct Board {
  VerilatedContext context;
  Vvirtual_board top{&context};
  const uint64_t clock_hz, link_baud;
  UartModel uart{clock_hz, link_baud};
  std::unique_ptr<PtyBridge> pty;
  uint64_t cycles = 0;
  uint64_t quiet_cycles = 0;   // Since the core last ran, or the line last carried a bit.
  Recorder recorder;
  Chip chip{clock_hz};
  Waveform waveform;

  Board(uint64_t clock_hz, uint64_t link_baud) : clock_hz(clock_hz), link_baud(link_baud) {}

  // `phase` is the time since the core's last edge, in its cycles.
  void evaluate(double phase) {
    top.eval();
    waveform.dump(recorder.cycle, cycles, phase);
  }

  void cycle() {
    Verilated::threadContextp(&context);  // For `$finish`, when several boards are open.
    recorder.begin_cycle();
    if (top.running && !recorder.cycle) recorder.cycle = 2;  // The LED is a cycle late.
    top.clk = 0;
    chip.cycle(top, [this](double phase) { evaluate(phase); });
    if (top.trace_valid) recorder.trace(top.trace_valid, top.trace_op, &top.trace_value);
    if (top.profile_valid) recorder.profile(&top.profile_span);
    top.clk = 1;
    evaluate(1);
    recorder.end_cycle();
    top.rx = uart.tick(top.tx);
    ++cycles;
    quiet_cycles = top.running || !uart.idle() ? 0 : quiet_cycles + 1;
  }

  void hold_reset(bool level) {
    top.rst = level;
    chip.reset(top, level);
  }
};

extern "C" {

Board* board_open(uint64_t clock_hz, uint64_t baud, const char* waveform, uint64_t first_cycle,
                  uint64_t last_cycle, uint64_t gap_cycles) {
  auto* board = new Board(clock_hz, baud);
  board->waveform.open(board->top, waveform, first_cycle, last_cycle, 1e12 / clock_hz);
  board->recorder.units.set_detail(first_cycle, last_cycle, gap_cycles);
  board->top.rx = 1;
  board->top.eval();
  board->hold_reset(true);
  for (int cycle = 0; cycle < RESET_CYCLES; ++cycle) board->cycle();
  board->hold_reset(false);
  return board;
}

// Writes out the waveform so far. Returns the `errno` of its first failure, or 0.
int board_flush_waveform(Board* board) { return board->waveform.flush(); }

void board_close(Board* board) {
  board->waveform.close();
  board->top.final();
  delete board;
}

void board_run(Board* board, uint64_t cycles) {
  while (cycles--) board->cycle();
}

uint64_t board_cycles(Board* board) { return board->cycles; }
uint64_t board_quiet_cycles(Board* board) { return board->quiet_cycles; }
uint32_t board_leds(Board* b) { return b->top.loading | b->top.running << 1 | b->top.error << 2; }

void board_set_baud(Board* board, uint64_t baud) { board->uart.set_baud(baud); }

void board_fail_above(Board* board, uint64_t baud, double bit_errors) {
  board->uart.fail_above(baud, bit_errors);
}

void board_send(Board* board, const uint8_t* bytes, uint64_t size) {
  board->uart.set_baud(board->link_baud);
  board->uart.to_design.insert(board->uart.to_design.end(), bytes, bytes + size);
}

// Moves up to `size` bytes that the board has sent into `bytes`, and returns how many.
uint64_t board_receive(Board* board, uint8_t* bytes, uint64_t size) {
  auto& received = board->uart.from_design;
  size = std::min<uint64_t>(size, received.size());
  std::copy_n(received.begin(), size, bytes);
  received.erase(received.begin(), received.begin() + size);
  return size;
}

// The path of a new pseudo-terminal, or null if the system has none.
const char* board_open_terminal(Board* board) {
  try {
    board->pty = std::make_unique<PtyBridge>(board->link_baud);
  } catch (const std::system_error&) {
    return nullptr;
  }
  return board->pty->path().c_str();
}

// Trades bytes with the pseudo-terminal, and waits up to `wait_ms` for the host to write one.
// The line takes the host's rate when the host writes, so one that only listens can hear a story.
void board_serve(Board* board, int wait_ms) {
  board->pty->send(board->uart.from_design);
  board->pty->receive(board->uart.to_design, wait_ms);
  if (!board->uart.to_design.empty()) board->uart.set_baud(board->pty->host_baud());
}

// Only a failed assertion calls `$finish`.
bool board_assertion_failed(Board* board) { return board->context.gotFinish(); }

void board_trace_op(Board* board, uint32_t op, bool keep) { board->recorder.trace_op(op, keep); }

uint64_t board_take(Board* board, uint32_t kind, int64_t* out, uint64_t room) {
  return board->recorder.take(kind, out, room);
}

const char* board_violation(Board* board) { return board->chip.violation(); }

void board_preload(Board* board, uint64_t address, const uint8_t* bytes, uint64_t size) {
  board->chip.preload(address, bytes, size);
}

bool board_set_chip([[maybe_unused]] Board* board, [[maybe_unused]] const char* name,
                    [[maybe_unused]] double value) {
#ifdef CHIP_HAS_SETTINGS
  return board->chip.set(name, value);
#else
  return false;
#endif
}

#if HAS_BUTTON
void board_set_button(Board* board, bool down) { board->top.button = down; }
#endif
}
