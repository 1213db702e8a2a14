/* Runs one agent step on an emulated STM32F405, and prints its timer ticks, stack use and outputs in hex. */
#include <string.h>

#include "agent.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)
#define FPU_ENABLE (0xFu << 20)
#define TIMER_CONTROL REGISTER(0x40000000)
#define TIMER_COUNT REGISTER(0x40000024)
#define TIMER_PERIOD REGISTER(0x4000002C)

/* ARM semihosting operations, and the exit reason for normal termination. */
#define SYS_WRITE0 0x04
#define SYS_EXIT 0x18
#define APPLICATION_EXIT 0x20026

#define STACK_FILL_PATTERN 0xA5A5A5A5u
#define STACK_FILL_MARGIN 64 /* 32-bit words left unfilled below the current frame */
#define CALIBRATION_INSTRUCTIONS 200000u

extern uint32_t data_start[], data_end[], data_load_address[], bss_start[], bss_end[], stack_top[];
extern const agent_inputs step_inputs;

static void call_semihosting(uint32_t operation, const void *argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void print_hex(uint32_t word) {
    char text[] = "00000000\n";
    for (int digit = 7; digit >= 0; --digit, word >>= 4) {
        text[digit] = "0123456789abcdef"[word & 0xF];
    }
    call_semihosting(SYS_WRITE0, text);
}

/* Returns the timer ticks of a loop of CALIBRATION_INSTRUCTIONS instructions. */
static uint32_t measure_calibration_ticks(void) {
    uint32_t iteration_count = CALIBRATION_INSTRUCTIONS / 2;
    const uint32_t start_ticks = TIMER_COUNT;
    __asm__ volatile("1: subs %0, #1\n bne 1b" : "+r"(iteration_count) : : "cc");
    return TIMER_COUNT - start_ticks;
}

/* Times one step, and finds its stack high-water mark from a fill pattern. */
__attribute__((noinline)) static void measure_step(void) {
    static agent_memory memory;
    agent_outputs outputs;
    const uint32_t *fill_end = (uint32_t *)__builtin_frame_address(0) - STACK_FILL_MARGIN;
    for (volatile uint32_t *word = bss_end; word < fill_end; ++word) {
        *word = STACK_FILL_PATTERN;
    }
    TIMER_PERIOD = UINT32_MAX;
    TIMER_CONTROL = 1;
    const uint32_t start_ticks = TIMER_COUNT;
    const agent_status status = agent_step(&memory, &step_inputs, &outputs);
    const uint32_t ticks = TIMER_COUNT - start_ticks;
    const uint32_t *high_water_mark = bss_end;
    while (*high_water_mark == STACK_FILL_PATTERN) {
        ++high_water_mark;
    }

    print_hex(CALIBRATION_INSTRUCTIONS);
    print_hex(measure_calibration_ticks());
    print_hex(ticks);
    print_hex((uintptr_t)stack_top - (uintptr_t)high_water_mark);
    print_hex(status);
    for (int axis = 0; axis < AGENT_DIMENSIONS; ++axis) {
        uint32_t bits;
        memcpy(&bits, (const float *)&outputs + axis, sizeof bits);
        print_hex(bits);
    }
}

void reset_handler(void) {
    COPROCESSOR_ACCESS |= FPU_ENABLE;
    memcpy(data_start, data_load_address, (uintptr_t)data_end - (uintptr_t)data_start);
    memset(bss_start, 0, (uintptr_t)bss_end - (uintptr_t)bss_start);
    measure_step();
    call_semihosting(SYS_EXIT, (const void *)APPLICATION_EXIT);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset_handler)(void);
} vectors = {stack_top, reset_handler};
