//! Files that a repository keeps in Git LFS, with the real git-lfs.

use crate::support::project::{BUILD, LOCK};
use crate::support::*;

#[test]
#[ignore = "needs git-lfs"]
fn a_file_in_git_lfs_is_delivered_whatever_the_user_skips() {
    let sandbox = Sandbox::with_wheels();
    sandbox
        .commit("tool", "git lfs install --local >&2; git lfs track '*.bin' >&2; printf weights >model.bin");
    assert!(sandbox.in_repository("tool", "git show HEAD:model.bin").contains(&sha256("weights")));
    sandbox.write_project(&format!(
        "files = [{{ git = 'file://{}', to = '/src' }}]",
        sandbox.path("tool").display()
    ));
    sandbox.write("home/.gitconfig", "[lfs]\nfetchexclude = *\n");
    sandbox.with_git(LOCK, &[("GIT_LFS_SKIP_SMUDGE", "1")]).exits(0);
    sandbox.ok(BUILD);
    assert_eq!(BuiltImage::read(sandbox.path("out")).text("src/model.bin"), "weights");
}
