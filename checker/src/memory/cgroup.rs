//! The memory limits of the process's own cgroup and its ancestors, in cgroup v1 and v2.
//!
//! A batch scheduler such as Slurm sets the limit on the job's cgroup and runs the process some levels
//! below it. A container sees its cgroup as the root of the mount. File cache counts toward a
//! cgroup's usage, but the kernel reclaims it before it kills a process, so it counts as free here.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
enum Version {
    V1,
    V2,
}

/// Returns the minimum free bytes over the process's cgroups, or `None` if none has a readable limit. `root` is the
/// directory that contains `proc` and the cgroup mounts.
pub(super) fn read_free_bytes(root: &Path) -> Option<u64> {
    let memberships = read_text(&root.join("proc/self/cgroup"))?;
    let mounts = read_text(&root.join("proc/self/mountinfo"))?;
    let read_mount = |line| {
        let mount = Mount::parse(line)?;
        let relative_path = find_cgroup_path(&memberships, mount.version)?.strip_prefix(&mount.cgroup).ok()?;
        let mount_point = root.join(mount.mount_point.strip_prefix("/").ok()?);
        relative_path.ancestors().filter_map(|path| read_cgroup(&mount_point.join(path), mount.version)).min()
    };
    mounts.lines().filter_map(read_mount).min()
}

/// A mounted cgroup hierarchy that may have the memory controller.
struct Mount {
    version: Version,
    /// The cgroup that appears at `mount_point`.
    cgroup: PathBuf,
    mount_point: PathBuf,
}

impl Mount {
    /// Parses a line of `/proc/self/mountinfo`, and returns `None` for any other kind of mount.
    fn parse(line: &str) -> Option<Mount> {
        let (mount_fields, filesystem_fields) = line.split_once(" - ")?;
        let version = match filesystem_fields.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => Version::V2,
            ["cgroup", _, options] if has_memory_controller(options) => Version::V1,
            _ => return None,
        };
        // The kernel writes a space or a backslash in a path as an octal escape.
        let mut paths = mount_fields.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\"));
        Some(Mount { version, cgroup: paths.next()?.into(), mount_point: paths.next()?.into() })
    }
}

fn has_memory_controller(names: &str) -> bool {
    names.split(',').any(|name| name == "memory")
}

/// Finds the process's cgroup in `/proc/self/cgroup`, whose lines are `id:controllers:path`.
fn find_cgroup_path(memberships: &str, version: Version) -> Option<&Path> {
    memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let is_match = if version == Version::V1 { has_memory_controller(controllers) } else { controllers.is_empty() };
        is_match.then(|| Path::new(path))
    })
}

/// Returns the free bytes of the cgroup at `directory`, or `None` if it has no limit.
fn read_cgroup(directory: &Path, version: Version) -> Option<u64> {
    let read_number = |file: &str| read_text(&directory.join(file))?.trim().parse::<u64>().ok();
    let statistics = read_text(&directory.join("memory.stat")).unwrap_or_default();
    let get_statistic = |name: &str| {
        statistics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok())
    };
    let (limits, usage, cache_names) = match version {
        // The hierarchical limit includes ancestors above the mount point.
        Version::V1 => (
            [read_number("memory.limit_in_bytes"), get_statistic("hierarchical_memory_limit")],
            read_number("memory.usage_in_bytes"),
            ["total_active_file", "total_inactive_file"],
        ),
        // Above `memory.high`, the kernel throttles a process so heavily that it makes almost no progress.
        Version::V2 => (
            [read_number("memory.max"), read_number("memory.high")],
            read_number("memory.current"),
            ["active_file", "inactive_file"],
        ),
    };
    let used_bytes = cache_names.into_iter().filter_map(get_statistic).fold(usage.unwrap_or(0), u64::saturating_sub);
    Some(limits.into_iter().flatten().min()?.saturating_sub(used_bytes))
}

/// Reads `path` as lossy UTF-8, so that an invalid path of another mount does not hide the cgroup mounts.
fn read_text(path: &Path) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2_MOUNT: &str = "30 23 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

    /// Writes `files` to a temporary root directory, and reads the free bytes from it.
    fn read_fixture(memberships: &str, mounts: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("proc/self/cgroup", memberships), ("proc/self/mountinfo", mounts)].iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        read_free_bytes(root.path())
    }

    #[test]
    fn v2_uses_the_most_restrictive_ancestor_and_counts_file_cache_as_free() {
        let files = [
            ("cg/slurm/memory.max", "9000\n"),
            ("cg/slurm/job_7/memory.max", "1000\n"),
            ("cg/slurm/job_7/memory.current", "700\n"),
            ("cg/slurm/job_7/memory.stat", "anon 400\ninactive_file 200\nactive_file 100\n"),
            ("cg/slurm/job_7/step_0/memory.max", "max\n"),
            ("cg/slurm/job_8/memory.max", "5\n"),
        ];
        assert_eq!(read_fixture("0::/slurm/job_7/step_0\n", V2_MOUNT, &files), Some(600));
    }

    #[test]
    fn v2_reads_a_namespace_root_and_the_throttling_limit() {
        let files = [("cg/memory.max", "max\n"), ("cg/memory.high", "500\n"), ("cg/memory.current", "100\n")];
        assert_eq!(read_fixture("0::/\n", V2_MOUNT, &files), Some(400));
        assert_eq!(read_fixture("0::/\n", V2_MOUNT, &files[..1]), None);
        assert_eq!(read_fixture("0::/\n", V2_MOUNT, &[files[1], ("cg/memory.current", "501\n")]), Some(0));
    }

    #[test]
    fn v1_uses_the_memory_controller_of_a_hybrid_hierarchy() {
        let mounts = format!(
            "{V2_MOUNT}31 23 0:27 / /cpu rw - cgroup cgroup rw,cpu\n\
             32 23 0:28 / /v1\\040memory rw - cgroup cgroup rw,blkio,memory\n"
        );
        let files = [
            ("v1 memory/job:7/memory.limit_in_bytes", "1000\n"),
            ("v1 memory/job:7/memory.usage_in_bytes", "500\n"),
            ("v1 memory/job:7/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n"),
            ("v1 memory/job:7/task/memory.limit_in_bytes", "9223372036854771712\n"),
            ("v1 memory/other/memory.limit_in_bytes", "5\n"),
        ];
        assert_eq!(read_fixture("5:cpu:/other\n4:blkio,memory:/job:7/task\n0::/\n", &mounts, &files), Some(700));
    }

    #[test]
    fn v1_sees_a_limit_above_a_containers_mount() {
        let mounts = "32 23 0:28 /pod/app /cg ro - cgroup cgroup rw,memory\n";
        let files = [("cg/memory.limit_in_bytes", "9000\n"), ("cg/memory.stat", "hierarchical_memory_limit 800\n")];
        assert_eq!(read_fixture("4:memory:/pod/app\n", mounts, &files), Some(800));
        assert_eq!(read_fixture("4:memory:/elsewhere\n", mounts, &files), None);
    }
}
