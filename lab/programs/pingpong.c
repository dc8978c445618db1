/* pingpong.c - two processes that wake each other. On one CPU they make about so many switches. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int there[2], back[2];
	char ball = 0;

	if (argc != 2 || pipe(there) || pipe(back)) {
		fprintf(stderr, "usage: pingpong SWITCHES\n");
		return 2;
	}

	pid_t child = fork();

	for (long left = strtol(argv[1], NULL, 10) / 2; child >= 0 && left > 0; left--)
		if (child ? write(there[1], &ball, 1) != 1 || read(back[0], &ball, 1) != 1
			  : read(there[0], &ball, 1) != 1 || write(back[1], &ball, 1) != 1)
			return 1;
	return child < 0 || (child && wait(NULL) < 0);
}
