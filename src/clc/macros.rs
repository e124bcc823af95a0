//! Expands macros as C does, within limits of size and depth.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Reason;
use super::lex::{Line, Token, at, is_word, lines};

/// The most tokens that the macros of one program may produce, and how deep their arguments may nest.
const MAX_TOKENS: usize = 1 << 20;
const MAX_DEPTH: usize = 64;

struct Macro {
    /// `None` unless it is used like a function.
    parameters: Option<Vec<Token>>,
    /// Whether the last parameter takes all further arguments.
    variadic: bool,
    body: Vec<Token>,
}

/// A token, and the macros that it came out of, which it cannot invoke.
#[derive(Clone)]
struct Marked {
    token: Token,
    /// `None` until it is known where the macro whose body it is from was used.
    line: Option<u32>,
    hidden: Option<Rc<[Token]>>,
    /// Whether the compiler would have expanded it by now, if it were one of the compiler's own macros.
    scanned: bool,
}

impl Marked {
    fn plain(token: Token) -> Self {
        Self { token, line: None, hidden: None, scanned: false }
    }

    fn hidden(&self) -> &[Token] {
        self.hidden.as_deref().unwrap_or_default()
    }
}

#[derive(Default)]
pub(super) struct Macros {
    defined: FxHashMap<Token, Rc<Macro>>,
    produced: usize,
    /// Words that were pasted or quoted as they stood, which is right only if they are no macros.
    pub taken_literally: BTreeSet<Token>,
}

impl Macros {
    pub fn contains(&self, name: &str) -> bool {
        self.defined.contains_key(name)
    }

    pub fn remove(&mut self, name: &str) {
        self.defined.remove(name);
    }

    /// Takes a whole `#define` line.
    pub fn define(&mut self, line: &Line) -> Result<(), Reason> {
        let malformed = || "its program has a malformed `#define`".to_owned();
        let name = line.tokens.get(2).filter(|name| is_word(name)).ok_or_else(malformed)?;
        let mut new = Macro { parameters: None, variadic: false, body: line.tokens[3..].to_vec() };
        if line.tight && at(&new.body, 0) == "(" {
            let close = new.body.iter().position(|token| &**token == ")").ok_or_else(malformed)?;
            let head: Vec<_> = new.body.drain(..=close).collect();
            let mut parameters: Vec<_> = head.iter().filter(|token| is_word(token)).cloned().collect();
            new.variadic = at(&head, close - 1) == "...";
            if new.variadic && !is_word(at(&head, close - 2)) {
                parameters.push("__VA_ARGS__".into());
            }
            new.parameters = Some(parameters);
        }
        self.defined.insert(name.clone(), Rc::new(new));
        Ok(())
    }

    pub fn expand(&mut self, tokens: &[Token]) -> Result<Vec<Token>, Reason> {
        let marked = tokens.iter().cloned().map(Marked::plain);
        Ok(self.rescan(marked.collect(), 0)?.into_iter().map(|marked| marked.token).collect())
    }

    /// As [`expand`](Self::expand), with a line for each token.
    pub fn expand_numbered(&mut self, text: Line) -> Result<Line, Reason> {
        let marked = text.tokens.into_iter().zip(text.numbers);
        let marked = marked.map(|(token, line)| Marked { line: Some(line), ..Marked::plain(token) });
        let expanded = self.rescan(marked.collect(), 0)?.into_iter();
        let (tokens, numbers) = expanded.map(|marked| (marked.token, marked.line.unwrap_or(0))).unzip();
        Ok(Line { tokens, numbers, tight: false })
    }

    fn rescan(&mut self, mut stack: Vec<Marked>, depth: usize) -> Result<Vec<Marked>, Reason> {
        let mut done = Vec::with_capacity(stack.len());
        stack.reverse();
        while let Some(next) = stack.pop() {
            let opens = stack.last().is_some_and(|after| &*after.token == "(");
            let found = self.defined.get(&next.token).filter(|found| opens || found.parameters.is_none());
            let Some(found) = found.filter(|_| !next.hidden().contains(&next.token)).cloned() else {
                done.push(Marked { scanned: true, ..next });
                continue;
            };
            let (arguments, last) = match &found.parameters {
                Some(parameters) => arguments(&mut stack, parameters.len(), found.variadic)?,
                None => (Vec::new(), next.clone()),
            };
            let common = next.hidden().iter().filter(|name| last.hidden().contains(name));
            let hidden: Rc<[_]> = common.chain([&next.token]).cloned().collect();
            self.spend(
                hidden.len() + arguments.iter().map(Vec::len).sum::<usize>(),
                depth.max(hidden.len()),
            )?;
            for mut each in self.substitute(&found, &arguments, depth)?.into_iter().rev() {
                let own = each.hidden().iter().filter(|name| !hidden.contains(name));
                each.hidden = Some(match each.hidden {
                    None => hidden.clone(),
                    Some(_) => own.chain(hidden.iter()).cloned().collect(),
                });
                each.line = each.line.or(next.line);
                stack.push(each);
            }
        }
        Ok(done)
    }

    fn spend(&mut self, tokens: usize, depth: usize) -> Result<(), Reason> {
        self.produced += tokens;
        let within = self.produced <= MAX_TOKENS && depth <= MAX_DEPTH;
        within.then_some(()).ok_or_else(|| {
            format!("its program's macros give over {MAX_TOKENS} tokens or nest over {MAX_DEPTH} deep")
        })
    }

    fn take_literally(&mut self, word: &Marked) {
        if word.scanned && is_word(&word.token) && !self.contains(&word.token) {
            self.taken_literally.insert(word.token.clone());
        }
    }

    fn substitute(
        &mut self,
        found: &Macro,
        arguments: &[Vec<Marked>],
        depth: usize,
    ) -> Result<Vec<Marked>, Reason> {
        let argument = |token: &str| {
            Some(&arguments[found.parameters.as_ref()?.iter().position(|name| &**name == token)?])
        };
        let (body, mut done) = (&found.body, Vec::<Marked>::new());
        // Whether `##` came last, and whether what stood before it had any tokens.
        let (mut index, mut pasting, mut solid) = (0, false, false);
        while let Some(token) = body.get(index) {
            index += 1;
            let mut piece = match (&**token, argument(token), argument(at(body, index))) {
                ("##", ..) => {
                    pasting = true;
                    continue;
                }
                ("#", _, Some(quoted)) => {
                    index += 1;
                    quoted.iter().for_each(|each| self.take_literally(each));
                    let words: Vec<_> = quoted.iter().map(|each| &*each.token).collect();
                    // Tokens do not remember the spaces between them, which only words are sure to have.
                    if words.len() > 1 && !words.concat().chars().all(|c| c.is_alphanumeric() || c == '_') {
                        return Err(format!("its program makes a string of `{}`", words.join(" ")));
                    }
                    vec![Marked::plain(format!("{:?}", words.join(" ")).into())]
                }
                (_, Some(given), _) if pasting || at(body, index) == "##" => given.clone(),
                (_, Some(given), _) => self.rescan(given.clone(), depth + 1)?,
                _ => vec![Marked::plain(token.clone())],
            };
            let filled = !piece.is_empty();
            self.spend(piece.len(), depth)?;
            if pasting && solid && filled {
                let left = done.pop().expect("a solid piece has a token");
                self.take_literally(&left);
                self.take_literally(&piece[0]);
                let left = left.token;
                let joined = lines(&format!("{left}{}", piece[0].token)).swap_remove(0).tokens;
                self.spend(left.len(), depth)?;
                piece.splice(..1, joined.into_iter().map(Marked::plain));
            }
            solid = !piece.is_empty() || !filled && pasting && solid;
            pasting = false;
            done.extend(piece);
        }
        Ok(done)
    }
}

/// Pops a macro's arguments. Also returns the closing parenthesis.
fn arguments(
    stack: &mut Vec<Marked>,
    count: usize,
    variadic: bool,
) -> Result<(Vec<Vec<Marked>>, Marked), Reason> {
    let (mut all, mut current, mut depth) = (Vec::new(), Vec::new(), 0);
    stack.pop();
    while let Some(next) = stack.pop() {
        match &*next.token {
            ")" if depth == 0 => {
                all.push(current);
                all.resize(count, Vec::new());
                return Ok((all, next));
            }
            "," if depth == 0 && !(variadic && all.len() + 1 == count) => {
                all.push(std::mem::take(&mut current));
            }
            token => {
                depth += i32::from(token == "(") - i32::from(token == ")");
                current.push(next);
            }
        }
    }
    Err("its program has a directive among a macro's arguments".into())
}
