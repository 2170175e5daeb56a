// SPDX-License-Identifier: GPL-2.0
/* Prints the rate of the time stamp counter in kHz. */

#include <stdio.h>
#include <time.h>
#include <unistd.h>

struct sample {
	double ticks;
	double milliseconds;
};

/* Keeps the reading of the clock that took the fewest ticks, and so was not preempted. */
static struct sample take_sample(void)
{
	unsigned long long fewest = -1;
	struct sample best = {};

	for (int i = 0; i < 100; i++) {
		unsigned long long before = __builtin_ia32_rdtsc(), ticks;
		struct timespec now;

		clock_gettime(CLOCK_MONOTONIC_RAW, &now);
		ticks = __builtin_ia32_rdtsc() - before;
		if (ticks < fewest) {
			fewest = ticks;
			best.ticks = before + ticks / 2;
			best.milliseconds = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
		}
	}
	return best;
}

int main(void)
{
	struct sample start, end;

	start = take_sample();
	usleep(50000);
	end = take_sample();
	printf("%.0f\n", (end.ticks - start.ticks) / (end.milliseconds - start.milliseconds));
	return 0;
}
