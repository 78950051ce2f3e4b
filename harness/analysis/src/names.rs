//! Short names for kernels, which keep what tells one C++ template instance from another.

use indexmap::IndexMap;

/// A name no longer than this, once its namespaces and parameters are gone, is kept whole.
const WHOLE: usize = 40;
const LONGEST: usize = 72;
/// The most template arguments that a short name shows.
const HINTS: usize = 3;

/// Words that say nothing of what a kernel does, and the starts of more.
const PLAIN_WORDS: [&str; 25] = [
    "auto",
    "array",
    "Array",
    "bool",
    "char",
    "const",
    "double",
    "false",
    "float",
    "half",
    "Half",
    "BFloat16",
    "int",
    "lambda",
    "long",
    "operator",
    "pair",
    "short",
    "signed",
    "true",
    "tuple",
    "unsigned",
    "void",
    "ReduceOp",
    "func_wrapper_t",
];
const PLAIN_STARTS: [&str; 9] = [
    "gpu_kernel",
    "TensorIterator",
    "TensorList",
    "AUnaryFunctor",
    "BUnaryFunctor",
    "BinaryFunctor",
    "OffsetCalculator",
    "TrivialOffsetCalculator",
    "__nv_",
];

struct Parts {
    base: String,
    /// What the outermost angle brackets hold, without namespaces.
    arguments: String,
}

impl Parts {
    fn new(name: &str) -> Self {
        let name = without_namespaces(&name.replace("(anonymous namespace)::", ""));
        let (mut head, mut arguments, mut depth) = (String::new(), String::new(), 0_u32);
        for c in name.strip_prefix("void ").unwrap_or(&name).chars() {
            match c {
                // Parameters follow a name directly. A bracket after a space is part of the name.
                '(' if depth == 0 && !head.is_empty() && !head.ends_with(' ') => break,
                '<' if depth == 0 && !head.is_empty() => {
                    arguments.clear();
                    depth = 1;
                }
                '>' if depth == 1 => depth = 0,
                _ if depth == 0 => head.push(c),
                _ => {
                    depth = depth + u32::from(c == '<') - u32::from(c == '>');
                    arguments.push(c);
                }
            }
        }
        let base = head.trim().trim_end_matches(".kd").trim_end_matches(" [clone .kd]");
        Self { base: if base.is_empty() { "(unnamed)" } else { base }.to_owned(), arguments }
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.arguments.split(|c| !is_word(c)).filter(|word| !word.is_empty())
    }

    fn first_hints(&self) -> Vec<&str> {
        let telling = |word: &&str| {
            word.len() > 2
                && !word.starts_with(|c: char| c.is_ascii_digit())
                && !PLAIN_WORDS.contains(word)
                && !PLAIN_STARTS.iter().any(|start| word.starts_with(start))
        };
        match self.arguments.trim() {
            "" => Vec::new(),
            whole if self.base.len() + whole.len() <= WHOLE => vec![whole],
            _ => self.words().find(telling).into_iter().collect(),
        }
    }

    fn spell(&self, hints: &[&str]) -> String {
        let whole = if hints.is_empty() { self.base.clone() } else { format!("{}<{}>", self.base, hints.join(", ")) };
        let characters: Vec<char> = whole.chars().collect();
        if characters.len() <= LONGEST {
            return whole;
        }
        let tail = LONGEST / 3;
        characters[..LONGEST - tail - 1].iter().chain(&['…']).chain(&characters[characters.len() - tail..]).collect()
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn without_namespaces(name: &str) -> String {
    let mut pieces = name.split("::").peekable();
    let mut kept = String::new();
    while let Some(piece) = pieces.next() {
        let scope_follows = pieces.peek().is_some();
        kept += if scope_follows { piece.trim_end_matches(is_word) } else { piece };
        if scope_follows && !piece.ends_with(is_word) {
            kept.push(' ');
        }
    }
    kept
}

/// One short name for each of `names`, all different.
pub(crate) fn shorten(names: &[&str]) -> Vec<String> {
    let parts: Vec<_> = names.iter().map(|name| Parts::new(name)).collect();
    let mut hints: Vec<_> = parts.iter().map(Parts::first_hints).collect();
    let clashes = |hints: &[Vec<&str>]| {
        let mut by_name: IndexMap<String, Vec<usize>> = IndexMap::new();
        for (index, part) in parts.iter().enumerate() {
            by_name.entry(part.spell(&hints[index])).or_default().push(index);
        }
        by_name
    };
    for _ in 1..HINTS {
        for alike in clashes(&hints).values().filter(|alike| alike.len() > 1) {
            let words: Vec<Vec<&str>> = alike.iter().map(|&index| parts[index].words().collect()).collect();
            let differs = |at: &usize| words.iter().any(|other| other.get(*at) != words[0].get(*at));
            let Some(at) = (0..=words[0].len()).find(differs) else { continue };
            for (&index, words) in alike.iter().zip(&words) {
                hints[index].extend(words.get(at));
            }
        }
    }
    let mut short = vec![String::new(); names.len()];
    for (name, alike) in clashes(&hints) {
        for (number, &index) in alike.iter().enumerate() {
            short[index] = if alike.len() == 1 { name.clone() } else { format!("{name} #{}", number + 1) };
        }
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_keeps_what_the_kernel_does() {
        for (name, short) in [
            ("saxpy(float, float const*, float*)", "saxpy"),
            ("void demo::(anonymous namespace)::reduce<float, 256>(float*)", "reduce<float, 256>"),
            ("triton_poi_fused_add_0", "triton_poi_fused_add_0"),
            ("range step (segment)", "range step (segment)"),
            (
                "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, \
                 std::array<char*, 3ul> >(int, at::native::CUDAFunctor_add<float>, std::array<char*, 3ul>)",
                "vectorized_elementwise_kernel<CUDAFunctor_add>",
            ),
            (
                "void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl_nocast<at::native::\
                 direct_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda()#3}::operator()() const>(int)>(int)",
                "elementwise_kernel<direct_copy_kernel_cuda>",
            ),
        ] {
            assert_eq!(shorten(&[name]), [short]);
        }
    }

    #[test]
    fn names_that_would_clash_show_where_they_differ() {
        let name = |of: &str| format!("void at::native::vectorized_elementwise_kernel<4, at::FillFunctor<{of}> >(int)");
        assert_eq!(
            shorten(&[&name("float"), &name("c10::Half"), "f(int)", "f(long)"]),
            [
                "vectorized_elementwise_kernel<FillFunctor, float>",
                "vectorized_elementwise_kernel<FillFunctor, Half>",
                "f #1",
                "f #2"
            ]
        );
    }

    #[test]
    fn any_text_gets_a_short_name() {
        for name in ["", "<", ">>>", "a<b", "(", "::", &"é".repeat(2000), &"<script>".repeat(300)] {
            let short = shorten(&[name]).remove(0);
            assert!((1..=LONGEST).contains(&short.chars().count()), "{name}: {short}");
        }
    }
}
