//! Who reads the notes on a command. A model and a person have different ways to act on them.

/// Who ran a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Model,
    /// Someone at `palier run`, who has its options and no tool's arguments.
    Person,
}

impl Reader {
    pub fn choose<T>(self, for_model: T, for_person: T) -> T {
        if self == Self::Model { for_model } else { for_person }
    }

    /// Says how a command can get `target`. `access_field` is `read`, `write` or `host`.
    pub fn remedy(self, profile_key: &str, access_field: &str, target: &str) -> String {
        let once = self.choose(
            format!(
                "Ask for it with access = {{\"{access_field}\": {target:?}, \"reason\": \"...\"}}, or have the operator"
            ),
            format!("Pass --allow-{access_field} {target:?}, or"),
        );
        format!("{once} add {profile_key} = [{target:?}] under [palier] in the profile.")
    }

    /// Advises a step that only a person can take, outside the sandbox.
    pub fn leave_to_person(self, step: &str) -> String {
        self.choose(format!("ask the user to {step}"), format!("{step} outside Palier"))
    }
}
