#include "dotnet/dac_locate.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "target/elf_image.h"

#define DAC_NAME "libmscordaccore.so"

char *path_beside(const char *path, const char *name)
{
    return xasprintf("%.*s%s", (int)(path_basename(path) - path), path, name);
}

static bool is_trusted_user(uid_t uid)
{
    return uid == 0 || uid == geteuid();
}

// Many installers leave files writable by a group that holds nobody but their owner.
static bool group_is_trusted(gid_t gid)
{
    const struct group *group = getgrgid(gid);
    bool trusted = group != NULL;
    for (char **member = group ? group->gr_mem : NULL; trusted && *member; member++) {
        const struct passwd *user = getpwnam(*member);
        trusted = user && is_trusted_user(user->pw_uid);
    }
    setpwent();
    for (const struct passwd *user; trusted && (user = getpwent());)
        trusted = user->pw_gid != gid || is_trusted_user(user->pw_uid);
    endpwent();
    return trusted;
}

// Judges the open file, so nothing can take its place afterwards. NULL if there is no objection.
static const char *objection_to(int fd)
{
    struct stat status;
    if (fstat(fd, &status) || !is_trusted_user(status.st_uid))
        return "neither root nor you own it";
    bool has_acl = fgetxattr(fd, "system.posix_acl_access", NULL, 0) > 0;
    if (status.st_mode & S_IWOTH ||
        (status.st_mode & S_IWGRP && (has_acl || !group_is_trusted(status.st_gid))))
        return "other users can write to it";
    return NULL;
}

static bool is_build_of(int fd, const struct module *runtime)
{
    struct elf_image image;
    return fd >= 0 && runtime->build_id && elf_image_from_file(fd, &image) &&
           image.build_id_size == runtime->build_id_size &&
           !memcmp(image.build_id, runtime->build_id, image.build_id_size);
}

// The runtime and its DAC both hold "@(#)Version 8.0.1525.16413 @Commit: ...".
static const char *stamp_in(struct arena *arena, const void *data, size_t size)
{
    static const char marker[] = "@(#)Version ";
    const char *found = memmem(data, size, marker, strlen(marker));
    if (!found)
        return NULL;
    found += strlen(marker);
    size_t left = (const char *)data + size - found;
    return arena_strndup(arena, found, strnlen(found, MIN(left, (size_t)120)));
}

static const char *stamp_of_file(struct arena *arena, int fd)
{
    DEFER(mapped_file_close) struct mapped_file file = {0};
    SCOPED(error_free) struct error *err = mapped_file_adopt(fcntl(fd, F_DUPFD_CLOEXEC, 0), &file);
    return err ? NULL : stamp_in(arena, file.data, file.size);
}

// It lies in the runtime's data, which a dump holds even where the runtime's file is missing.
static const char *stamp_of_runtime(struct target *target, const struct module *runtime, int fd)
{
    enum {
        DATA_LIMIT = 4 << 20
    };
    SCOPED(free) char *data = xmalloc(DATA_LIMIT);
    const char *stamp = NULL;
    vec_each (region, &target->regions) {
        if (!stamp && region->start >= runtime->start && region->start < runtime->end &&
            region->flags & REGION_WRITE) {
            size_t size = MIN(region->end - region->start, (uint64_t)DATA_LIMIT);
            stamp =
                stamp_in(&target->arena, data, target_read_some(target, region->start, data, size));
        }
    }
    return stamp || fd < 0 ? stamp : stamp_of_file(&target->arena, fd);
}

// A file version's third part is the patch number and then the year: 8.0.1525 is 8.0.15.
static const char *version_from(struct arena *arena, const char *stamp)
{
    unsigned long parts[3];
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char *end = NULL;
        parts[i] = stamp ? strtoul(stamp, &end, 10) : 0;
        if (!stamp || *end != '.')
            return NULL;
        stamp = end + 1;
    }
    return arena_printf(arena, "%lu.%lu.%lu", parts[0], parts[1], parts[2] / 100);
}

static int open_as_target(struct target *target, const char *path)
{
    return target->ops->open_file ? target->ops->open_file(target, path) : -1;
}

static struct error *open_beside_runtime(struct target *target, const struct module *runtime,
                                         struct dac_file *out)
{
    SCOPED(free) char *path = path_beside(runtime->path, DAC_NAME);
    out->path = arena_strdup(&target->arena, path);
    out->fd = open_as_target(target, path);
    if (out->fd < 0)
        return error_new("the .NET data access library (DAC) is missing: there is no %s", path);
    // A running process's files are no choice of a stranger who hands us a dump, and they often
    // belong to the service's own user.
    const char *objection = target->paused_ns ? NULL : objection_to(out->fd);
    if (objection)
        return error_new("the DAC %s is not loaded, because %s", path, objection);
    SCOPED(close) int beside = open_as_target(target, runtime->path);
    if (!is_build_of(beside, runtime))
        return error_new("the DAC %s does not match: the %s beside it does not have this %s's "
                         "build id",
                         path, runtime->name, target->kind);
    return NULL;
}

static struct error *open_given(struct target *target, const char *given, struct dac_file *out)
{
    struct stat status;
    bool is_folder = stat(given, &status) == 0 && S_ISDIR(status.st_mode);
    out->path = arena_printf(&target->arena, "%s%s", given, is_folder ? "/" DAC_NAME : "");
    out->fd = open(out->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct elf_image image;
    if (out->fd < 0)
        return error_errno("--dac %s", out->path);
    return elf_image_from_file(out->fd, &image)
               ? NULL
               : error_new("--dac %s: this is not a Linux shared library", out->path);
}

static int open_runtime(struct target *target, const struct module *runtime, const char *dac)
{
    int fd = target->ops->open_module ? target->ops->open_module(target, runtime) : -1;
    if (fd >= 0)
        return fd;
    SCOPED(free) char *path = path_beside(dac, runtime->name);
    fd = file_open_in_root(AT_FDCWD, path);
    if (is_build_of(fd, runtime))
        return fd;
    close_scoped(&fd);
    return -1;
}

struct error *dac_locate(struct target *target, const struct module *runtime, const char *given,
                         struct dac_file *out)
{
    *out = (struct dac_file){.fd = -1, .runtime = -1};
    struct arena *arena = &target->arena;
    struct error *err =
        given ? open_given(target, given, out) : open_beside_runtime(target, runtime, out);
    out->runtime = open_runtime(target, runtime, out->path);
    const char *wanted = stamp_of_runtime(target, runtime, out->runtime);
    const char *found = err ? NULL : stamp_of_file(arena, out->fd);
    out->version = version_from(arena, wanted);
    if (wanted && found && strcmp(wanted, found) != 0)
        err = error_new("the DAC %s does not match: it is of build %s, and the runtime of %s",
                        out->path, found, wanted);
    return error_remedy(err,
                        "name the " DAC_NAME " of the very runtime that ran%s%s with --dac FILE",
                        out->version ? ", .NET " : "",
                        out->version ? arena_printf(arena, "%s,", out->version) : "");
}

void dac_file_close(struct dac_file *file)
{
    close_scoped(&file->fd);
    close_scoped(&file->runtime);
    file->fd = file->runtime = -1;
}
