/* libdebuginfod is loaded on demand, because it pulls in curl and TLS, which slow every start. */
#include "symbols/debuginfod.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

static char *fetch(void *library, const struct ks_build_id *id, bool debug_file)
{
	void *(*begin)(void) = dlsym(library, "debuginfod_begin");
	void (*end)(void *client) = dlsym(library, "debuginfod_end");
	int (*find)(void *client, const uint8_t *id, int len, char **path) = dlsym(
		library, debug_file ? "debuginfod_find_debuginfo" : "debuginfod_find_executable");
	void *client = begin && end && find ? begin() : NULL;
	char *path = NULL;

	if (!client)
		return NULL;

	int fd = find(client, id->bytes, id->len, &path);

	end(client);
	if (fd < 0)
		return NULL;
	close(fd);
	return path;
}

char *ks_debuginfod_fetch(const struct ks_build_id *id, bool debug_file)
{
	/* Older versions of the library initialise curl in a way that is not thread-safe. */
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	const char *servers = getenv("DEBUGINFOD_URLS");

	if (!id->len || !servers || !servers[strspn(servers, " ")])
		return NULL;
	/* A static binary has no dynamic loader, and cannot safely load another libc's library. */
	if (!getauxval(AT_BASE))
		return NULL;
	pthread_mutex_lock(&lock);

	/* The library stays loaded for later requests. */
	void *library = dlopen("libdebuginfod.so.1", RTLD_NOW);
	char *path = library ? fetch(library, id, debug_file) : NULL;

	pthread_mutex_unlock(&lock);
	return path;
}
