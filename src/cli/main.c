#include "cli/command.h"

int main(int argc KS_UNUSED, char **argv)
{
	return ks_cli_main(argv);
}
