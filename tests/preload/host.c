/*
 * Gives a process in a sandbox a host and users of its own, with no change to the machine and no
 * need for namespaces, which containers often forbid.
 *
 *   SANDBOX_HOST     its host name
 *   SANDBOX_ADDRESS  where it listens when it asks for every interface, as Slurm's daemons do
 *   SANDBOX_PASSWD   a file of users, searched before the machine's own
 *
 * While that file has a neighbour with ".stall" added to its name, the plugin's threads get no answer
 * about any uid, as from a directory server that hangs.
 */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* The file's uids count up from FIRST_UID in lines of one width, so that a lookup is as cheap as a
 * site's cached one. */
#define FIRST_UID 70001
#define LINE_WIDTH 256
#define NEXT(function) ((__typeof__(&function)) dlsym(RTLD_NEXT, #function))

static char host[65] = "localhost", passwd_file[4096];
static struct in_addr address;

/* Daemons rewrite their environment, so it is read before they run. */
__attribute__((constructor)) static void read_environment(void)
{
	snprintf(host, sizeof host, "%s", getenv("SANDBOX_HOST") ?: "localhost");
	snprintf(passwd_file, sizeof passwd_file, "%s", getenv("SANDBOX_PASSWD") ?: "");
	inet_aton(getenv("SANDBOX_ADDRESS") ?: "127.0.0.1", &address);
}

int gethostname(char *name, size_t size)
{
	snprintf(name, size, "%s", host);
	return 0;
}

int bind(int fd, __CONST_SOCKADDR_ARG wanted, socklen_t size)
{
	if (size >= sizeof(struct sockaddr_in) && wanted.__sockaddr__->sa_family == AF_INET &&
	    wanted.__sockaddr_in__->sin_addr.s_addr == INADDR_ANY) {
		struct sockaddr_in loopback = *wanted.__sockaddr_in__;
		loopback.sin_addr = address;
		return NEXT(bind)(fd, (struct sockaddr *) &loopback, sizeof loopback);
	}
	return NEXT(bind)(fd, wanted, size);
}

/* Searches by name, or by uid if there is no name. Returns 0, ENOENT or ERANGE. */
static int find(const char *name, uid_t uid, struct passwd *user, char *text, size_t size,
		struct passwd **found)
{
	FILE *file = fopen(passwd_file, "re");
	int error;

	if (!file)
		return ENOENT;
	if (!name)
		fseek(file, (long) (uid - FIRST_UID) * LINE_WIDTH, SEEK_SET);
	do
		error = fgetpwent_r(file, user, text, size, found);
	while (!error && (name ? strcmp(user->pw_name, name) != 0 : user->pw_uid != uid));
	fclose(file);
	return error;
}

int getpwnam_r(const char *name, struct passwd *user, char *text, size_t size,
	       struct passwd **found)
{
	int error = find(name, 0, user, text, size, found);
	return error == ENOENT ? NEXT(getpwnam_r)(name, user, text, size, found) : error;
}

static void stall_the_plugin(void)
{
	char thread[16] = "", marker[sizeof passwd_file + 8];

	prctl(PR_GET_NAME, thread);
	if (strncmp(thread, "spulse-", 7) != 0)
		return;
	snprintf(marker, sizeof marker, "%s.stall", passwd_file);
	while (access(marker, F_OK) == 0)
		usleep(50000);
}

int getpwuid_r(uid_t uid, struct passwd *user, char *text, size_t size, struct passwd **found)
{
	stall_the_plugin();
	int error = uid >= FIRST_UID ? find(NULL, uid, user, text, size, found) : ENOENT;
	return error == ENOENT ? NEXT(getpwuid_r)(uid, user, text, size, found) : error;
}

static __thread struct passwd last_user;
static __thread char last_text[1024];

struct passwd *getpwnam(const char *name)
{
	struct passwd *found;
	return getpwnam_r(name, &last_user, last_text, sizeof last_text, &found) ? NULL : found;
}

struct passwd *getpwuid(uid_t uid)
{
	struct passwd *found;
	return getpwuid_r(uid, &last_user, last_text, sizeof last_text, &found) ? NULL : found;
}
