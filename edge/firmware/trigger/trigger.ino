// Ninesight's camera trigger, for an Arduino Uno or Nano (ATmega328P, 16 MHz).
//
// Pin 10 goes low for the duration of each exposure. Its high level is 5 V: see docs/deployment.md before wiring it to a
// camera. Timer 1 generates the edges in hardware, so serial traffic adds no jitter.
//
// 38400 baud. A line is "$BODY*CRC\n", where CRC is BODY's CRC-16/CCITT-FALSE in four upper-case hex digits.
//   SET,period_us,pulse_us       start or adjust the pulses; SET,0,0 stops them
//   OK,1,period_us,pulse_us      reply: protocol version 1 and the timing in effect
//   ERR,1                        reply to a line with a valid CRC and an unknown command or invalid value
// A line with an invalid CRC is ignored. Pulses start at the first SET.

#include <Arduino.h>
#include <util/crc16.h>

const uint8_t PULSE_PIN = 10;
const uint32_t MIN_PERIOD_US = 2000, MAX_PERIOD_US = 1000000, MIN_PULSE_US = 32, MIN_GAP_US = 500;

static uint8_t tick_us = 4;
static uint32_t period_ticks = 0, pulse_ticks = 0;

static uint16_t computeCrc(const char *text) {
  uint16_t sum = 0xFFFF;
  while (*text) sum = _crc_xmodem_update(sum, *text++);
  return sum;
}

static void sendReply(const char *body) {
  char line[48];
  snprintf(line, sizeof line, "$%s*%04X\n", body, computeCrc(body));
  Serial.print(line);
}

static void stopPulses() {
  TCCR1B = 0;
  TCCR1A = 0;
  period_ticks = pulse_ticks = 0;
}

static void setPulses(uint32_t period_us, uint32_t pulse_us) {
  const uint8_t tick = period_us <= 262000 ? 4 : 16;
  const uint32_t period = (period_us + tick / 2) / tick, pulse = (pulse_us + tick / 2) / tick;
  if (period != period_ticks || tick != tick_us) {
    stopPulses();
    OCR1A = period - 1;
    OCR1B = pulse - 1;
    TCNT1 = period - 2;                   // writing TCNT1 blocks the compare match of the next tick
    TCCR1A = _BV(COM1B1) | _BV(COM1B0);   // inverted output,
    TCCR1C = _BV(FOC1B);                  // which starts high
    TCCR1A |= _BV(WGM11) | _BV(WGM10);    // fast PWM up to OCR1A
    TCCR1B = _BV(WGM13) | _BV(WGM12) | (tick == 4 ? _BV(CS11) | _BV(CS10) : _BV(CS12));
  } else if (pulse != pulse_ticks) {
    OCR1B = pulse - 1;  // buffered by the timer, so the new width starts with the next pulse
  }
  tick_us = tick;
  period_ticks = period;
  pulse_ticks = pulse;
}

static void handleCommand(const char *body) {
  unsigned long period_us = 0, pulse_us = 0;
  char extra, reply[32];
  if (sscanf(body, "SET,%9lu,%9lu%c", &period_us, &pulse_us, &extra) != 2) return sendReply("ERR,1");
  if (period_us == 0 && pulse_us == 0) {
    stopPulses();
  } else if (period_us < MIN_PERIOD_US || period_us > MAX_PERIOD_US || pulse_us < MIN_PULSE_US ||
             pulse_us > period_us - MIN_GAP_US) {
    return sendReply("ERR,1");
  } else {
    setPulses(period_us, pulse_us);
  }
  snprintf(reply, sizeof reply, "OK,1,%lu,%lu", period_ticks * tick_us, pulse_ticks * tick_us);
  sendReply(reply);
}

static void handleLine(char *line) {
  char *star = strchr(line, '*'), expected[5];
  if (line[0] != '$' || !star) return;
  *star = 0;
  snprintf(expected, sizeof expected, "%04X", computeCrc(line + 1));
  if (strcmp(star + 1, expected) == 0) handleCommand(line + 1);
}

void setup() {
  stopPulses();
  digitalWrite(PULSE_PIN, HIGH);  // before pinMode, which would otherwise emit a pulse
  pinMode(PULSE_PIN, OUTPUT);
  Serial.begin(38400);
}

void loop() {
  static char line[40];
  static uint8_t length = 0;
  const int character = Serial.read();
  if (character < 0 || character == '\r') return;
  if (character == '$' || length == sizeof line - 1) length = 0;
  if (character != '\n') {
    line[length++] = character;
    return;
  }
  line[length] = 0;
  length = 0;
  handleLine(line);
}
