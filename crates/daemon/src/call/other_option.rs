//! Recognises the "Other" option that a model writes itself.

/// The word in common languages, in lower case.
const OTHER: &str = "other, others, other option, other answer, another option, something else, \
    autre, autres, autre chose, autre option, autre réponse, autre choix, otro, otra, otros, otras, otra opción, otra cosa, \
    outro, outra, outros, outras, outra opção, altro, altra, altre, altres, altul, alta, altceva, \
    andere, anderes, anderer, etwas anderes, sonstige, sonstiges, anders, overig, overige, iets anders, \
    annat, annan, övrigt, annet, andet, muu, jokin muu, inne, inny, inna, jiné, jiná, jiný, iné, ostatní, egyéb, \
    drugo, ostalo, diğer, di\u{307}ğer, başka, άλλο, другое, другой, другой вариант, иное, прочее, інше, інший, друго, \
    أخرى, آخر, غير ذلك, אחר, سایر, अन्य, অন্যান্য, อื่นๆ, อื่น ๆ, khác, lainnya, lain-lain, \
    其他, 其它, その他, 기타";

/// Whether a label is that word alone, or with a remark such as "(please specify)". "Other branch" is a real option.
pub fn means_other(label: &str) -> bool {
    let before_remark =
        label.split(['(', '（', '[', ':', '：', ',', '，', '、', '،', '–', '—']).next().unwrap_or(label);
    let word =
        [" - ", " / ", "...", "…"].iter().fold(before_remark, |text, mark| text.split(mark).next().unwrap_or(text));
    let word =
        word.trim_matches(|c: char| c.is_whitespace() || "?!？。".contains(c)).trim_end_matches('.').to_lowercase();
    OTHER.split(", ").any(|other| other == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_word_counts_alone_or_before_a_remark() {
        let english = ["Other", " OTHER. ", "Other...", "Other: ___", "Other - I will type it", "Something else…"];
        let rest =
            ["Autre (précisez)", "Autre\u{a0}: précisez", "Otro, especificar", "Sonstiges", "ДРУГОЕ", "其他（请说明）"];
        for label in english.into_iter().chain(rest).chain(["その他", "기타 (직접 입력)", "DİĞER"]) {
            assert!(means_other(label), "{label}");
        }
        for label in
            ["Other branch", "other.rs", "other/", "../other", "other-tests", "Mother", "Autres tests", "", "(x)"]
        {
            assert!(!means_other(label), "{label}");
        }
    }
}
