//! Recognises documents, backups and copies by their file names.

const EXTENSIONS: [&str; 3] = [".yaml", ".yml", ".json"];
/// What editors and patch tools append to a name.
const BACKUP_SUFFIXES: [&str; 6] = ["~", ".orig", ".bak", ".old", ".save", ".swp"];

/// Whether the name ends as those of YAML and JSON files do.
pub(super) fn is_document(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    EXTENSIONS.iter().any(|extension| name.ends_with(extension))
}

/// Whether an editor or a patch tool has left the file behind.
pub(super) fn is_backup(name: &str) -> bool {
    BACKUP_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        || name.starts_with('#') && name.ends_with('#')
}

/// The names that a file's original could have, if it is named like a copy.
pub(super) fn originals(name: &str) -> Vec<String> {
    let Some((stem, extension)) = name.rsplit_once('.').filter(|_| is_document(name)) else {
        let documents =
            name.char_indices().map(|(end, _)| &name[..end]).filter(|head| is_document(head));
        let backed_up = BACKUP_SUFFIXES.iter().filter_map(|suffix| name.strip_suffix(suffix));
        let autosaved = name.strip_prefix('#').and_then(|rest| rest.strip_suffix('#'));
        let renamed = backed_up
            .clone()
            .flat_map(|stem| EXTENSIONS.map(|extension| format!("{stem}{extension}")));
        let appended = documents.chain(backed_up).chain(autosaved).map(str::to_owned);
        return appended.chain(renamed).collect();
    };
    // File managers mark the stem, as in `x (copy)`, `x - Copy (2)`, `x copy 2` and `x (1)`.
    let is_mark = |tail: &str| {
        let is_word = |word: &str| word.eq_ignore_ascii_case("copy") || word == "another";
        let mut words = tail.split([' ', '(', ')', '-']).filter(|word| !word.is_empty());
        (tail.ends_with(')') || words.clone().any(is_word))
            && words.all(|word| is_word(word) || word.parse::<u32>().is_ok())
    };
    let unmarked = stem.match_indices([' ', '(']).filter(|(end, _)| is_mark(&stem[*end..]));
    let backed_up = BACKUP_SUFFIXES.iter().filter_map(|suffix| stem.strip_suffix(suffix));
    let stems =
        unmarked.map(|(end, _)| &stem[..end]).chain(backed_up).chain(stem.strip_prefix("Copy of "));
    stems.map(|stem| format!("{stem}.{extension}")).collect()
}
