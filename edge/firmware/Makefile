# Builds the sketch with Debian's gcc-avr, avr-libc and arduino-core-avr. The Arduino IDE works as well.
#   make flash PORT=/dev/ttyACM0        (needs avrdude; a Nano with the old boot loader needs BAUD=57600)
ARDUINO ?= /usr/share/arduino/hardware/arduino/avr
BUILD ?= build
PORT ?= /dev/ttyACM0
BAUD ?= 115200

CORE := $(ARDUINO)/cores/arduino
PARTS := main.cpp abi.cpp HardwareSerial.cpp HardwareSerial0.cpp Print.cpp hooks.c wiring.c wiring_digital.c
FLAGS := -mmcu=atmega328p -Os -DF_CPU=16000000L -DARDUINO=10807 -DDECIMAL_DIG=__DECIMAL_DIG__ \
	-ffunction-sections -fdata-sections -I$(CORE) -I$(ARDUINO)/variants/standard
CXX_FLAGS := $(FLAGS) -std=gnu++11 -fno-exceptions -fno-threadsafe-statics

$(BUILD)/trigger.elf: trigger/trigger.ino $(PARTS:%=$(BUILD)/%.o)
	avr-gcc $(CXX_FLAGS) -Wall -Wextra -Werror -Wl,--gc-sections -x c++ $< -x none $(filter %.o,$^) -o $@

$(BUILD)/%.cpp.o: $(CORE)/%.cpp | $(BUILD)
	avr-gcc $(CXX_FLAGS) -c $< -o $@

$(BUILD)/%.c.o: $(CORE)/%.c | $(BUILD)
	avr-gcc $(FLAGS) -c $< -o $@

$(BUILD):
	mkdir -p $@

.PHONY: flash
flash: $(BUILD)/trigger.elf
	avrdude -p atmega328p -c arduino -P $(PORT) -b $(BAUD) -U flash:w:$<:e
