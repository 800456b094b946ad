use crate::support::{FIXTURE, Sandbox, run};

#[track_caller]
fn assert_fits(text: &str, width: usize) {
    assert_eq!(text.lines().find(|line| line.chars().count() > width), None);
}

#[test]
fn the_lists_fit_80_columns_and_lose_no_word() {
    let sandbox = Sandbox::new();
    for arguments in ["", "13.5", "12.4 --source redist", "9.1 --platform amd64"] {
        let list = || sandbox.command(&format!("list {arguments}"));
        let [narrow, wide] = ["80", "500"].map(|width| run(list().env("COLUMNS", width)).exits(0));
        assert_fits(&format!("{}\n{}", narrow.stdout, narrow.stderr), 80);
        assert!(narrow.stdout.split_whitespace().eq(wide.stdout.split_whitespace()), "{}", narrow.stdout);
        assert_eq!(run(&mut list()).exits(0).stdout, narrow.stdout);
    }
}

#[test]
fn the_list_has_one_row_for_each_version() {
    let sandbox = Sandbox::new();
    let versions = sandbox.ok("list --json").json().as_array().unwrap().len();
    let list = sandbox.ok("list").stdout;
    let (table, legend) = list.split_once("\n\n").unwrap();
    assert_eq!(table.lines().count(), 1 + versions);
    assert!(table.lines().any(|row| row.starts_with("13.5.0 ") && row.contains(" wheels,")), "{table}");
    assert!(legend.replace('\n', " ").contains("386 from 3.0 to 6.0"), "{legend}");
}

#[test]
fn a_checksum_stays_whole_on_a_terminal_and_in_its_row_for_a_script() {
    let sandbox = Sandbox::with_wheels();
    sandbox.ok(&format!("build current --flavor base {FIXTURE} -o out"));
    let piped = sandbox.ok("inspect oci:out").stdout;
    let checksum = piped.lines().last().unwrap().rsplit_once("B  ").unwrap().1.trim();
    let narrow = run(sandbox.command("inspect oci:out").env("COLUMNS", "80")).exits(0).says(checksum).stdout;
    assert_fits(&narrow[narrow.find("LAYER").unwrap()..], 80);
}
