//! The account of a recipe's `user`, and the folders that it works in.

use anyhow::Result;
use itertools::Itertools;

use crate::model::{ImagePath, Plan, Settings};
use crate::oci::{Body, Entry, Kind, Layer, LayerWriter, Meta, RootFs, layer};

/// Debian numbers ordinary users from here.
const FIRST_ID: u64 = 1000;

pub struct Account {
    uid: u64,
    gid: u64,
    /// `None` for an account of the base whose home does not exist.
    pub home: Option<String>,
}

/// The lines of `/etc/passwd` or `/etc/group`, as their fields.
struct Database(Vec<Vec<String>>);

impl Database {
    fn read(root: &RootFs, path: &str) -> Result<Self> {
        let text = root.read(path)?;
        let lines = text.lines().map(|line| line.split(':').map(str::to_owned).collect_vec());
        Ok(Self(lines.filter(|fields| fields.len() > 2).collect()))
    }

    /// Finds an entry by name or by number.
    fn find(&self, word: &str) -> Option<&[String]> {
        self.0.iter().find(|fields| fields[0] == word || fields[2] == word).map(Vec::as_slice)
    }

    /// The name and number of a new entry. `word` gives one of the two, and the other starts from its default.
    fn new_entry(&self, word: &str, name: &str, number: u64) -> (String, u64) {
        match word.parse::<u32>() {
            Ok(id) if self.find(name).is_none() => (name.to_owned(), id.into()),
            Ok(id) => (format!("{name}{id}"), id.into()),
            Err(_) => {
                let free = (number..).find(|id| self.find(&id.to_string()).is_none());
                (word.to_owned(), free.unwrap_or(number))
            }
        }
    }
}

/// Finds the account, or creates it with a home. Returns `None` for root and for an invalid name.
pub fn provide(writer: &mut LayerWriter, root: &mut RootFs, plan: &Plan) -> Result<Option<Account>> {
    let setting = plan.settings.user.as_deref().unwrap_or_default();
    let (user, group) = setting.split_once(':').map_or((setting, None), |(user, group)| (user, Some(group)));
    if !is_name(user) || !group.is_none_or(is_name) || ["root", "0"].contains(&user) {
        return Ok(None);
    }
    let (users, groups) = (Database::read(root, "/etc/passwd")?, Database::read(root, "/etc/group")?);
    let number =
        |fields: &[String], field: usize| fields.get(field).and_then(|text| text.parse().ok()).unwrap_or(0);
    let known = users.find(user);
    let (name, uid) = match known {
        Some(fields) => (fields[0].clone(), number(fields, 2)),
        None => users.new_entry(user, "user", FIRST_ID),
    };

    let group = group.or(known.is_none().then_some(user));
    let gid = match group.map(|word| (word, groups.find(word))) {
        None => number(known.unwrap_or_default(), 3),
        Some((_, Some(fields))) => number(fields, 2),
        Some((word, None)) => {
            let (group, gid) = groups.new_entry(word, &name, uid);
            add_line(writer, root, "/etc/group", &format!("{group}:x:{gid}:"))?;
            add_line(writer, root, "/etc/gshadow", &format!("{group}:!::"))?;
            gid
        }
    };
    if let Some(fields) = known {
        return Ok(Some(Account { uid, gid, home: fields.get(5).filter(|home| root.exists(home)).cloned() }));
    }

    let home = format!("/home/{name}");
    let shell = if root.exists("/bin/bash") { "/bin/bash" } else { "/bin/sh" };
    let password = if root.exists("/etc/shadow") { "x" } else { "*" };
    add_line(writer, root, "/etc/passwd", &format!("{name}:{password}:{uid}:{gid}::{home}:{shell}"))?;
    add_line(writer, root, "/etc/shadow", &format!("{name}:!::0:99999:7:::"))?;
    let account = Account { uid, gid, home: Some(home.clone()) };
    account.create_home(writer, root, &ImagePath::new(home)?)?;
    Ok(Some(account))
}

impl Account {
    /// Makes the account the owner of `workdir`, the volumes, its home, and the folders that `files` made inside them.
    /// A folder of the system keeps its owner. Returns whether the account can write in `workdir`.
    pub fn own_folders(
        &self,
        writer: &mut LayerWriter,
        root: &mut RootFs,
        Settings { workdir, volumes, .. }: &Settings,
        beneath_files: &[Layer],
    ) -> Result<bool> {
        let (system, mut can_write) = (layer::stack(beneath_files), true);
        for top in workdir.iter().chain(volumes).chain(&self.home) {
            let real = root.tree.resolve(&ImagePath::lexical(top))?;
            let of_system =
                system.get(&real).map(|node| node.meta.clone()).or(real.is_root().then(Meta::dir));
            if let Some(meta) = of_system {
                can_write &= Some(top) != workdir.as_ref() || meta.uid == self.uid || meta.mode & 0o002 != 0;
            } else if root.tree.get(&real).is_none_or(|node| node.meta.kind == Kind::Dir) {
                self.own_all_folders(writer, root, real)?;
            }
        }
        Ok(can_write)
    }

    /// The owner of a folder can add, replace and remove its files, as pip does.
    pub fn own_all_folders(&self, writer: &mut LayerWriter, root: &mut RootFs, top: ImagePath) -> Result<()> {
        let inside = root.tree.below(&top).filter(|(_, node)| node.meta.kind == Kind::Dir);
        let inside = inside.map(|(path, _)| path.clone()).collect_vec();
        [top].into_iter().chain(inside).try_for_each(|folder| self.own_folder(writer, root, folder))
    }

    fn create_home(&self, writer: &mut LayerWriter, root: &mut RootFs, home: &ImagePath) -> Result<()> {
        self.own_folder(writer, root, root.tree.resolve(home)?)?;
        for name in [".bash_logout", ".bashrc", ".profile"] {
            let (text, path) = (root.read(&format!("/etc/skel/{name}"))?, home.join(name)?);
            if !text.is_empty() && root.tree.open(&path).is_none() {
                let meta = Meta { uid: self.uid, gid: self.gid, ..Meta::file(text.len() as u64, false) };
                writer.add(Entry { path, meta, body: Body::Plain(&mut text.as_bytes()) })?;
            }
        }
        Ok(())
    }

    fn own_folder(&self, writer: &mut LayerWriter, root: &mut RootFs, folder: ImagePath) -> Result<()> {
        writer.set_folder(folder.clone(), Meta { uid: self.uid, gid: self.gid, ..Meta::dir() })?;
        root.copy_nodes(writer, &folder);
        Ok(())
    }
}

/// Whether `word` is a number, or a name that `useradd` allows.
fn is_name(word: &str) -> bool {
    let is_plain = word.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
    let is_too_large = word.chars().all(|digit| digit.is_ascii_digit()) && word.parse::<i32>().is_err();
    is_plain && !is_too_large && word.len() <= 32 && !word.starts_with(['-', '.'])
}

/// The file keeps its mode and group. A system with no shadow files gets none.
fn add_line(writer: &mut LayerWriter, root: &mut RootFs, path: &str, line: &str) -> Result<()> {
    let old = root.tree.open(&ImagePath::new(path)?).map(|(_, node)| node.meta.clone());
    if old.is_none() && path.ends_with("shadow") {
        return Ok(());
    }
    let text = root.read(path)?.lines().chain([line]).map(|line| format!("{line}\n")).collect();
    root.write_as(writer, path, text, old.unwrap_or(Meta::file(0, false)))
}
