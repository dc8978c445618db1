/* generate FOLDER TEMPLATE: writes the manual pages and shell completions for `make install`. */
#include <err.h>

#include "base/file.h"
#include "generate.h"

#define MAX_TEMPLATE_BYTES (1 << 20)
#define COMMANDS_MARK "@COMMANDS@\n"

static FILE *create(const char *folder, const char *name, const char *suffix)
{
	KS_AUTO_FREE char *path = ks_format("%s/%s%s", folder, name, suffix);
	FILE *out = fopen(path, "we");

	if (!out)
		err(1, "cannot create %s", path);
	return out;
}

static void finish(FILE *out)
{
	if (ferror(out) || fclose(out))
		err(1, "cannot write");
}

static void put_main_page(FILE *out, const char *template_path)
{
	KS_SCOPED(ks_buf) buf = { 0 };
	struct ks_error error;

	if (ks_read_file(template_path, MAX_TEMPLATE_BYTES, &buf, &error))
		errx(1, "%s", error.msg);

	const char *text = ks_buf_text(&buf), *mark = strstr(text, COMMANDS_MARK);

	if (!mark)
		errx(1, "%s has no place for the commands", template_path);
	fwrite(text, 1, (size_t)(mark - text), out);
	put_manual_commands(out);
	fputs(mark + strlen(COMMANDS_MARK), out);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: generate FOLDER TEMPLATE");

	FILE *out = create(argv[1], "kvmscope", ".1");

	put_main_page(out, argv[2]);
	finish(out);
	for (const struct ks_command *const *command = ks_commands; *command; command++) {
		KS_AUTO_FREE char *name = manual_name(*command);

		put_manual_page(out = create(argv[1], name, ".1"), *command);
		finish(out);
	}
	put_bash_completion(out = create(argv[1], "kvmscope", ".bash"));
	finish(out);
	put_zsh_completion(out = create(argv[1], "kvmscope", ".zsh"));
	finish(out);
	return 0;
}
