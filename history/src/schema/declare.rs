//! The macro that turns the list of fields into a struct, an enum of columns, and tables that describe them.

/// Who may group or filter by a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privacy {
    /// Anyone who may see totals.
    Shared,
    /// Only those who may see the jobs, because its values say who ran a job or which job it was.
    Personal,
}

/// `Some` of the value if there is one.
macro_rules! optional {
    () => {
        None
    };
    ($value:literal) => {
        Some($value)
    };
}

/// Takes the fields of [`Attempt`](super::Attempt). The top of `fields.rs` explains the keys.
macro_rules! declare_attempt {
    ($(
        $(#[$doc:meta])*
        $field:ident: $type:ty {
            $(
                text: $text:ident = $text_id:literal,
                privacy: $privacy:ident,
                dimension: $is_dimension:literal,
                $(sacct: $sacct:literal,)?
            )?
            $(numbers: [$($number:ident = $number_id:literal),+ $(,)?],)?
            $(packed: [$($(#[$packed_doc:meta])* $packed:ident = $packed_id:literal),+ $(,)?],)?
            merge: $rule:ident,
            $(export: [$($name:literal $(as $label:literal)? => $read:expr),+ $(,)?],)?
        }
    )*) => {
        /// One run of one job or array task, or a job that has not run.
        ///
        /// It borrows its text, so a parser fills one without allocating. Text that is unknown is empty.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct Attempt<'a> {
            $($(#[$doc])* pub $field: $type,)*
        }

        /// A column of 32-bit values.
        ///
        /// `col as usize` is the column's place in a row in memory, and changes from release to release. Columns of text
        /// come first, so that their place is also that of their dictionary. The store knows only [`Col::id`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Col {
            $($($text,)?)*
            $($($($number,)+)? $($($(#[$packed_doc])* $packed,)+)?)*
        }

        impl Col {
            /// In the order of a row in memory.
            pub const ALL: &[Self] = &[
                $($(Self::$text,)?)*
                $($($(Self::$number,)+)? $($(Self::$packed,)+)?)*
            ];

            /// In the order of their ids.
            pub const BY_ID: [Self; COLUMNS] = {
                let mut sorted = [Self::ALL[0]; COLUMNS];
                let (mut id, mut count) = (0, 0);
                while count < COLUMNS {
                    if let Some(col) = Self::with_id(id as u8) {
                        sorted[count] = col;
                        count += 1;
                    }
                    id += 1;
                }
                sorted
            };

            /// The number by which the store knows this column. It never changes.
            #[inline]
            pub const fn id(self) -> u8 {
                match self {
                    $($(Self::$text => $text_id,)?)*
                    $($($(Self::$number => $number_id,)+)? $($(Self::$packed => $packed_id,)+)?)*
                }
            }

            /// None if this release has no such column. If two columns share an id, this does not compile.
            #[inline]
            #[deny(unreachable_patterns)]
            pub const fn with_id(id: u8) -> Option<Self> {
                match id {
                    $($($text_id => Some(Self::$text),)?)*
                    $($($($number_id => Some(Self::$number),)+)? $($($packed_id => Some(Self::$packed),)+)?)*
                    _ => None,
                }
            }
        }

        /// In the order of their columns.
        pub const TEXT_FIELDS: &[TextField] = &[$($(
            TextField {
                name: stringify!($field),
                col: Col::$text,
                privacy: Privacy::$privacy,
                is_dimension: $is_dimension,
                sacct_column: optional!($($sacct)?),
            },
        )?)*];

        /// The columns of an export, the same in CSV, JSON lines and Parquet.
        pub const EXPORT_COLUMNS: &[export::Column] = &[$($($(
            export::Column { name: $name, label: optional!($($label)?), read: $read },
        )+)?)*];

        impl<'a> Attempt<'a> {
            /// The value of each of [`TEXT_FIELDS`].
            #[inline]
            pub(crate) fn texts(&self) -> [&'a str; NAMES] {
                let mut texts = [""; NAMES];
                $($(texts[Col::$text as usize] = self.$field;)?)*
                texts
            }

            /// Sets the text field that this column holds.
            #[inline]
            pub(crate) fn set_text(&mut self, col: Col, text: &'a str) {
                match col {
                    $($(Col::$text => self.$field = text,)?)*
                    _ => unreachable!("{col:?} holds no text"),
                }
            }

            /// Fills the columns of the fields that are declared with `numbers`.
            #[inline]
            pub(crate) fn write_numbers(&self, row: &mut [u32; COLUMNS]) {
                $($(
                    [$(row[Col::$number as usize]),+] = Numbers::to_columns(self.$field);
                )?)*
            }

            /// Reads the fields that are declared with `text` or `numbers`. The others have their defaults.
            #[inline]
            pub(crate) fn read_columns(row: &[u32; COLUMNS], text: impl Fn(Col) -> &'a str) -> Self {
                let mut attempt = Self::default();
                $($(attempt.$field = text(Col::$text);)?)*
                $($(
                    attempt.$field = Numbers::from_columns([$(row[Col::$number as usize]),+]);
                )?)*
                attempt
            }

            /// Merges each field of the better and the worse record by its rule.
            #[inline]
            pub(crate) fn merge_fields(better: &Self, worse: &Self, merging: &Merging) -> Self {
                Self {
                    $($field: <rules::$rule as Rule<$type>>::merge(better.$field, worse.$field, merging),)*
                }
            }

            /// Without the fields that every merge takes from both records, which must not decide which one is better.
            #[inline]
            pub(crate) fn without_shared_fields(&self) -> Self {
                Self {
                    $($field: if <rules::$rule as Rule<$type>>::TAKES_FROM_BOTH {
                        Default::default()
                    } else {
                        self.$field
                    },)*
                }
            }
        }
    };
}

pub(super) use declare_attempt;
pub(super) use optional;
