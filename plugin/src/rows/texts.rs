//! The strings of a Slurm record, by name, and their copy in one buffer.
//!
//! A record is copied under Slurm's lock, where one allocation for each string would take too long. So its strings are
//! packed into one buffer there, and unpacked after the lock is released. Both directions are generated from one list
//! of names, so no code depends on a string's position.

/// C strings, one after another, each with its NUL.
#[derive(Clone, Default, Hash)]
pub struct Texts(Vec<u8>);

impl Texts {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn push(&mut self, text: &[u8]) {
        if !text.is_empty() {
            self.0.extend_from_slice(text);
        }
        self.0.push(0);
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let with_nuls = self.0.split_inclusive(|&byte| byte == 0);
        with_nuls.map(|text| &text[..text.len() - 1])
    }

    /// The memory that the buffer takes, in bytes.
    pub(super) fn weight(&self) -> usize {
        self.0.capacity()
    }
}

/// Declares a struct of borrowed strings, which can be packed into [`Texts`] and unpacked again.
macro_rules! named_texts {
    ($(#[$about:meta])* $record:ident { $($(#[$about_field:meta])* $field:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Default)]
        pub struct $record<'a> {
            $($(#[$about_field])* pub $field: &'a [u8],)*
        }

        impl<'a> $record<'a> {
            /// Visits every string, always in the same order.
            #[inline(always)]
            pub fn for_each(&self, mut visit: impl FnMut(&'a [u8])) {
                $(visit(self.$field);)*
            }

            /// Replaces the contents of `buffer` with these strings.
            #[inline(always)]
            pub fn pack_into(&self, buffer: &mut Texts) {
                buffer.clear();
                self.for_each(|text| buffer.push(text));
            }

            /// The strings that `pack_into` put in `buffer`.
            pub fn unpack(buffer: &'a Texts) -> Self {
                let mut texts = buffer.iter();
                Self {
                    $($field: texts.next().unwrap_or_default(),)*
                }
            }
        }
    };
}

named_texts! {
    /// A job's strings, from Slurm's record or from its public API.
    JobTexts {
        name,
        comment,
        account,
        qos,
        /// The partition that the job runs in or, while it waits, all that it may run in.
        partitions,
        wckey,
        reservation,
        dependency,
        features,
        licenses,
        required_nodes,
        excluded_nodes,
        requested_tres,
        gres_per_job,
        gres_per_node,
        gres_per_socket,
        gres_per_task,
        /// Empty until the job starts, as are the allocated TRES and GRES.
        node_list,
        allocated_tres,
        allocated_gres,
        /// Empty before Slurm 23.02.
        failed_node,
    }
}

named_texts! {
    /// A node's strings, from Slurm's record or from its public API.
    NodeTexts {
        name,
        active_features,
        available_features,
        reason,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_keep_their_names_whichever_are_empty() {
        let node = NodeTexts {
            name: b"n1",
            active_features: b"",
            available_features: b"avx",
            reason: b"",
        };
        let mut buffer = Texts::default();
        buffer.push(b"left over");
        node.pack_into(&mut buffer);

        let unpacked = NodeTexts::unpack(&buffer);
        assert_eq!(buffer.iter().count(), 4);
        assert_eq!(unpacked.name, b"n1");
        assert_eq!(unpacked.active_features, b"");
        assert_eq!(unpacked.available_features, b"avx");
        assert_eq!(unpacked.reason, b"");
    }
}
