// The IP core, its memory and a register master, as a library for sim/simulator.py.
#include "Vllamaranth.h"
#include "axi_memory.h"
#include "recorder.h"
#include "verilated.h"
#include "waveform.h"

constexpr unsigned PERIOD_PS = 10000;  // Waveforms show a clock of 100 MHz.
constexpr unsigned REGISTER_TIMEOUT_CYCLES = 100;

// sim/simulator.py defines MASTERS, as the pins of each master of `top`, and the other macros.
static auto masters_of(Vllamaranth& top) { return std::vector{MASTERS}; }
using Pins = decltype(masters_of(std::declval<Vllamaranth&>()))::value_type;

struct Simulation {
  VerilatedContext context;
  Vllamaranth top{&context};
  AxiMemory<Pins, PORT_BYTES> memory{masters_of(top)};
  Recorder recorder;
  Waveform waveform;
  uint64_t elapsed_cycles = 0;

  void evaluate(bool clock) {
    Verilated::threadContextp(&context);  // For `$finish`, when several simulations are open.
    recorder.begin_cycle();
    top.aclk = clock;
    top.eval();
    waveform.dump(recorder.cycle, elapsed_cycles, clock ? 1 : 0.5);
    if (clock) recorder.end_cycle(), ++elapsed_cycles;
  }

  // Between `settle` and `rise`, the ports hold what the edge will see.
  void settle() {
    memory.drive();
    evaluate(false);
  }

  void rise() {
    memory.sample();
    if (top.trace_valid) recorder.trace(top.trace_valid, top.trace_op, &top.trace_value);
    if (top.profile_valid) recorder.profile(&top.profile_span);
    evaluate(true);
  }
};

extern "C" {

Simulation* sim_open(uint8_t* bytes, uint64_t base, uint64_t size, const char* waveform,
                     uint64_t first_cycle, uint64_t last_cycle, uint64_t gap_cycles) {
  auto* sim = new Simulation;
  sim->memory.bytes = bytes, sim->memory.base = base, sim->memory.size = size;
  sim->waveform.open(sim->top, waveform, first_cycle, last_cycle, PERIOD_PS);
  sim->recorder.units.set_detail(first_cycle, last_cycle, gap_cycles);
  return sim;
}

// Writes out the waveform so far. Returns the `errno` of its first failure, or 0.
int sim_flush_waveform(Simulation* sim) { return sim->waveform.flush(); }

void sim_close(Simulation* sim) {
  sim->waveform.close();
  sim->top.final();
  delete sim;
}

void sim_set_limits(Simulation* sim, uint32_t reads, uint32_t burst_beats, double bytes_per_cycle) {
  sim->memory.reads_outstanding = reads, sim->memory.burst_beats = burst_beats;
  sim->memory.bytes_per_cycle = bytes_per_cycle;
}

void sim_set_timing(Simulation* sim, uint32_t min_latency, uint32_t max_latency,
                    uint32_t stall_percent, uint32_t seed) {
  sim->memory.min_latency_cycles = min_latency, sim->memory.max_latency_cycles = max_latency;
  sim->memory.stall_percent = stall_percent;
  sim->memory.seed(seed);
}

// Resets the core and the bus. The memory keeps its contents.
void sim_reset(Simulation* sim) {
  for (int cycle = 0; cycle < 4; ++cycle) {
    sim->top.aresetn = cycle == 3;
    sim->memory.reset();
    sim->settle();
    sim->evaluate(true);
  }
}

// Runs until the interrupt, or for `cycles`. Returns the cycles that it ran.
uint64_t sim_run(Simulation* sim, uint64_t cycles) {
  uint64_t cycle = 0;
  // The interrupt takes two cycles to fall after the read that clears it.
  for (; cycle < cycles && (cycle < 2 || !sim->top.irq); ++cycle) sim->settle(), sim->rise();
  return cycle;
}

// Reads or writes one register. Returns the value read, or -1 for an error or no answer.
int64_t sim_access(Simulation* sim, uint32_t address, bool write, uint32_t value) {
  Vllamaranth& top = sim->top;
  top.s_axi_araddr = top.s_axi_awaddr = address;
  top.s_axi_wdata = value, top.s_axi_wstrb = 0xF;
  top.s_axi_awvalid = top.s_axi_wvalid = write, top.s_axi_arvalid = !write;
  top.s_axi_rready = top.s_axi_bready = 1;
  for (unsigned cycle = 0; cycle < REGISTER_TIMEOUT_CYCLES; ++cycle) {
    sim->settle();
    const bool ar = top.s_axi_arready, aw = top.s_axi_awready, w = top.s_axi_wready;
    const bool answered = top.s_axi_rvalid || top.s_axi_bvalid;
    const bool failed = write ? top.s_axi_bresp : top.s_axi_rresp;
    const uint32_t data = top.s_axi_rdata;
    sim->rise();
    top.s_axi_arvalid &= !ar, top.s_axi_awvalid &= !aw, top.s_axi_wvalid &= !w;
    if (!answered) continue;
    const bool starts = write && address == CONTROL_OFFSET && value == CONTROL_START;
    if (starts && !sim->recorder.cycle) sim->recorder.cycle = 1;
    return failed ? -1 : int64_t{data};
  }
  return -1;
}

const char* sim_violation(Simulation* sim) { return sim->memory.violation; }

// Only a failed assertion calls `$finish`.
bool sim_assertion_failed(Simulation* sim) { return sim->context.gotFinish(); }

void sim_trace_op(Simulation* sim, uint32_t op, bool keep) { sim->recorder.trace_op(op, keep); }

// Moves up to `room` of what the recorder has of one `kind` to `out`. Returns how many.
uint64_t sim_take(Simulation* sim, uint32_t kind, int64_t* out, uint64_t room) {
  return sim->recorder.take(kind, out, room);
}
}
