#include "cli/evidence.h"

#include <errno.h>
#include <sys/stat.h>

#include "cli/progress.h"
#include "cli/prompt/session.h"

static struct error *check_folder(const char *flag, const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0) {
        if (S_ISDIR(status.st_mode))
            return NULL;
        errno = ENOTDIR;
    }
    return error_remedy(error_errno("%s %s", flag, path), "name the folder that holds the files");
}

struct error *evidence_open(struct evidence *evidence, const char *name)
{
    vec_each (folder, &evidence->symbol_options.folders)
        TRY(check_folder("--symbols", *folder));
    if (evidence->target_options.sysroot)
        TRY(check_folder("--sysroot", evidence->target_options.sysroot));
    evidence->target_options.progress = progress_show;
    evidence->target_options.cancelled = session_interrupted;
    evidence->target_options.kernel.folders = &evidence->symbol_options.folders;
    TRY(target_open(name, &evidence->target_options, &evidence->target));
    evidence->symbol_options.sysroot = evidence->target_options.sysroot;
    evidence->symbols = symbols_create(evidence->target, &evidence->symbol_options);
    evidence->unwinder = unwinder_create(evidence->target, evidence->symbols);
    return NULL;
}

void evidence_close(struct evidence *evidence)
{
    unwinder_destroy(TAKE(evidence->unwinder));
    symbols_destroy(TAKE(evidence->symbols));
    target_destroy(TAKE(evidence->target));
    vec_deinit(&evidence->symbol_options.folders);
    vec_deinit(&evidence->target_options.kernel.pieces);
}
