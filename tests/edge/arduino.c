/* arduino FIRMWARE.elf FD: an ATmega328P in simavr, with its serial port on descriptor FD.
 * Prints the microsecond of each edge of pin 10, which rests high. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <avr_ioport.h>
#include <avr_uart.h>
#include <sim_avr.h>
#include <sim_elf.h>

static avr_t *avr;
static int port;

static void sent(avr_irq_t *irq, uint32_t value, void *unused) {
  unsigned char byte = value;
  write(port, &byte, 1);
}

static void edge(avr_irq_t *irq, uint32_t value, void *unused) {
  static uint32_t level = 1;
  if (level == (value & 1) || !(avr->data[0x24] & 4)) return; /* DDRB: an input drives nothing */
  level = value & 1;
  printf("edge %.2f\n", avr->cycle / 16.0);
  fflush(stdout);
}

int main(int count, char **arguments) {
  elf_firmware_t firmware = {0};
  uint32_t no_flags = 0;
  if (count != 3 || elf_read_firmware(arguments[1], &firmware)) return 1;
  port = atoi(arguments[2]);
  fcntl(port, F_SETFL, O_NONBLOCK);
  firmware.frequency = 16000000;
  avr = avr_make_mcu_by_name("atmega328p");
  avr_init(avr);
  avr_load_firmware(avr, &firmware);
  avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &no_flags);
  avr_irq_register_notify(avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_OUTPUT), sent, NULL);
  avr_irq_register_notify(avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ('B'), 2), edge, NULL);

  for (pid_t parent = getppid(); getppid() == parent;) {
    unsigned char byte;
    for (avr_cycle_count_t until = avr->cycle + 16000000 / 3000; avr->cycle < until;) /* a byte's time, and a little */
      if (avr_run(avr) == cpu_Crashed) return 2;
    if (read(port, &byte, 1) == 1)
      avr_raise_irq(avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_INPUT), byte);
    else
      usleep(100);
  }
  return 0;
}
