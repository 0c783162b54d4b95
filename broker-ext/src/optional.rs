//! Hands optional flags to builders, so that the defaults stay the client's.

pub trait With: Sized {
    /// Calls `set` if the flag was given.
    fn with<T>(self, flag: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match flag {
            Some(value) => set(self, value),
            None => self,
        }
    }

    /// Calls `set` if the flag was given as `true`.
    fn when(self, flag: Option<bool>, set: impl FnOnce(Self) -> Self) -> Self {
        if flag == Some(true) { set(self) } else { self }
    }
}

impl<Builder> With for Builder {}
