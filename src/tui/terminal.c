#include "tui/terminal.h"

#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <term.h>
#include <unistd.h>

#define ESCAPE_DELAY_MS 25
#define SEQUENCE_BYTES 256

/*
 * Signal handlers can reach only what is static, and must not call curses. So all that they need to
 * leave the screen is made ready here.
 */
static struct {
	SCREEN *screen;
	struct termios shell_mode;
	char enter[SEQUENCE_BYTES], leave[SEQUENCE_BYTES];
	sigset_t caught;
	volatile sig_atomic_t shown, was_stopped;
	bool coloured;
	char signal_stack[64 << 10];
} terminal;

static bool in_foreground(void)
{
	return tcgetpgrp(STDOUT_FILENO) == getpgrp();
}

static const char *capability(const char *name)
{
	return tigetstr(name) ?: "";
}

bool ks_terminal_is_usable(void)
{
	int status;

	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) || !in_foreground() ||
	    setupterm(NULL, STDOUT_FILENO, &status) != OK)
		return false;

	bool places_cursor = *capability("cup");

	del_curterm(cur_term);
	return places_cursor;
}

static void send(const char *sequence)
{
	ssize_t written KS_UNUSED = write(STDOUT_FILENO, sequence, strlen(sequence));
}

static void restore_terminal(void)
{
	if (!terminal.shown)
		return;
	terminal.shown = false;
	send(terminal.leave);
	tcsetattr(STDOUT_FILENO, TCSANOW, &terminal.shell_mode);
}

static bool stops(int number)
{
	return number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
}

/* Restores the terminal, then lets the signal do what it would have done without us. */
static void on_signal(int number)
{
	int saved_errno = errno;

	restore_terminal();
	if (stops(number)) {
		terminal.was_stopped = true;
		raise(SIGSTOP);
	} else {
		signal(number, SIG_DFL);
		raise(number);
	}
	errno = saved_errno;
}

/* Catches the signals that would end or stop us, unless they are ignored or handled already. */
static void catch_signals(void)
{
	const stack_t stack = { terminal.signal_stack, .ss_size = sizeof(terminal.signal_stack) };
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_ONSTACK | SA_RESTART },
			 old;
	stack_t present;

	if (!sigaltstack(NULL, &present) && present.ss_flags & SS_DISABLE)
		sigaltstack(&stack, NULL);
	sigfillset(&action.sa_mask);
	sigemptyset(&terminal.caught);
	for (int number = 1; number < NSIG; number++) {
		bool harmless = number == SIGCHLD || number == SIGCONT || number == SIGURG ||
				number == SIGWINCH;

		if (!harmless && !sigaction(number, NULL, &old) && old.sa_handler == SIG_DFL &&
		    !sigaction(number, &action, NULL))
			sigaddset(&terminal.caught, number);
	}
}

static void release_signals(void)
{
	for (int number = 1; number < NSIG; number++)
		if (sigismember(&terminal.caught, number) == 1)
			signal(number, SIG_DFL);
}

/* Joins capabilities. A delay in them, such as $<2>, is for curses and not for the terminal. */
static void prepare_sequence(char *sequence, const char *const *names)
{
	size_t len = 0;

	for (; *names; names++) {
		for (const char *at = capability(*names); *at && len + 1 < SEQUENCE_BYTES; at++) {
			if (at[0] == '$' && at[1] == '<' && strchr(at, '>'))
				at = strchr(at, '>');
			else
				sequence[len++] = *at;
		}
	}
	sequence[len] = 0;
}

static void start_colours(void)
{
	static const short colours[] = {
		[KS_GREEN] = COLOR_GREEN,     [KS_BLUE] = COLOR_BLUE,	  [KS_CYAN] = COLOR_CYAN,
		[KS_MAGENTA] = COLOR_MAGENTA, [KS_YELLOW] = COLOR_YELLOW, [KS_RED] = COLOR_RED,
	};
	const char *no_color = getenv("NO_COLOR");

	terminal.coloured = !(no_color && *no_color) && has_colors() && start_color() == OK &&
			    use_default_colors() == OK;
	for (short hue = KS_GREEN; terminal.coloured && hue < (short)KS_ARRAY_LEN(colours); hue++)
		init_pair(hue, colours[hue], -1);
}

int ks_terminal_open(struct ks_error *err)
{
	fflush(stdout);
	setlocale(LC_CTYPE, "");
	tcgetattr(STDOUT_FILENO, &terminal.shell_mode);
	/* This comes before newterm(), so that curses installs no signal handlers of its own. */
	catch_signals();
	terminal.shown = true;
	terminal.screen = newterm(NULL, stdout, stdin);
	if (!terminal.screen) {
		terminal.shown = false;
		release_signals();
		return ks_fail(err, -ENOTTY,
			       "cannot use this terminal; check TERM, or add --stdio");
	}
	prepare_sequence(terminal.enter, (const char *[]){ "smcup", "smkx", "civis", NULL });
	prepare_sequence(terminal.leave,
			 (const char *[]){ "sgr0", "cnorm", "rmkx", "rmcup", NULL });
	atexit(restore_terminal);
	cbreak();
	noecho();
	nonl();
	keypad(stdscr, true);
	nodelay(stdscr, true);
	set_escdelay(ESCAPE_DELAY_MS);
	curs_set(0);
	start_colours();
	def_prog_mode();
	return 0;
}

void ks_terminal_close(void)
{
	if (!terminal.screen)
		return;
	if (terminal.shown)
		endwin();
	terminal.shown = false;
	delscreen(KS_TAKE(terminal.screen));
	release_signals();
	setlocale(LC_CTYPE, "C");
}

/* In the background, setting the mode stops us again, until we are in the foreground. */
static void resume_screen(void)
{
	reset_prog_mode();
	terminal.was_stopped = false;
	terminal.shown = true;
	send(terminal.enter);
	clearok(curscr, true);
}

int ks_terminal_key(void)
{
	struct pollfd input = { STDIN_FILENO, .events = POLLIN };

	if (terminal.was_stopped) {
		resume_screen();
		return KEY_REFRESH;
	}
	if (poll(&input, 1, 0) > 0 && input.revents & (POLLHUP | POLLERR | POLLNVAL))
		return KEY_EXIT;
	return getch();
}

attr_t ks_terminal_colour(enum ks_colour hue)
{
	return terminal.coloured ? (attr_t)COLOR_PAIR(hue) : A_NORMAL;
}
