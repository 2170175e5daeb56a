// SPDX-License-Identifier: GPL-2.0

//! The latest events of a disk or a controller, as lines of text in a buffer of fixed size.

use core::{
    fmt::{
        self,
        Write, //
    },
    ops::DerefMut,
    time::Duration, //
};

/// One line without its newline. What does not fit is left out.
pub struct Line {
    bytes: [u8; Self::LONGEST],
    length: usize,
}

impl Line {
    const LONGEST: usize = 255;

    /// Formats `text`.
    pub fn new(text: fmt::Arguments<'_>) -> Self {
        let mut line = Self {
            bytes: [0; Self::LONGEST],
            length: 0,
        };
        // It fails only when the line is full.
        let _ = line.write_fmt(text);
        line
    }

    /// Formats `text` after `time`, which counts from 1970.
    pub fn dated(time: Duration, text: fmt::Arguments<'_>) -> Self {
        let (secs, millis) = (time.as_secs(), time.subsec_millis());
        Self::new(format_args!("{secs}.{millis:03} {text}"))
    }

    fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.bytes.get_mut(self.length..).unwrap_or_default();
        let fits = (0..=room.len().min(text.len())).rfind(|end| text.is_char_boundary(*end));
        let fits = fits.unwrap_or(0);
        let bytes = text.bytes().take(fits);
        room.iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
        self.length += fits;
        (fits == text.len()).then_some(()).ok_or(fmt::Error)
    }
}

/// Lines that each start with a time and a space, oldest first.
pub struct History<B> {
    buffer: B,
    used: usize,
    /// Where the last line starts.
    last: usize,
}

fn without_time(line: &[u8]) -> Option<&[u8]> {
    line.splitn(2, |byte| *byte == b' ').nth(1)
}

impl<B: DerefMut<Target = [u8]>> History<B> {
    /// An empty history that keeps as many bytes as `buffer` has.
    pub fn new(buffer: B) -> Self {
        Self {
            buffer,
            used: 0,
            last: 0,
        }
    }

    /// Adds a line, unless it only repeats the last. The oldest quarter goes when there is no room.
    pub fn push(&mut self, line: &Line) {
        let (line, size) = (line.as_bytes(), self.buffer.len());
        let last = self.buffer.get(self.last..self.used.saturating_sub(1));
        if last.and_then(without_time) == without_time(line) || line.len() >= size {
            return;
        }
        if let Some(excess) = (self.used + line.len()).checked_sub(size) {
            let is_boundary = |end: &usize| self.buffer.get(*end) == Some(&b'\n');
            let dropped = (excess.max(size / 4)..self.used).find(is_boundary);
            let dropped = dropped.map_or(self.used, |end| end + 1);
            self.buffer.copy_within(dropped..self.used, 0);
            self.used -= dropped;
        }
        let room = self.buffer.iter_mut().skip(self.used);
        room.zip(line.iter().chain(b"\n"))
            .for_each(|(to, from)| *to = *from);
        (self.last, self.used) = (self.used, self.used + line.len() + 1);
    }

    /// The lines, each with its newline.
    pub fn text(&self) -> &str {
        let bytes = self.buffer.get(..self.used).unwrap_or_default();
        core::str::from_utf8(bytes).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(secs: u64, text: &str) -> Line {
        Line::dated(
            Duration::from_millis(secs * 1000 + 5),
            format_args!("{text}"),
        )
    }

    #[test]
    fn a_repeat_keeps_the_time_of_the_first() {
        let mut history = History::new(vec![0; 100]);
        for (secs, text) in [(1, "lost"), (2, "refused"), (3, "refused"), (4, "lost")] {
            history.push(&line(secs, text));
        }
        assert_eq!(history.text(), "1.005 lost\n2.005 refused\n4.005 lost\n");
    }

    #[test]
    fn the_latest_whole_lines_stay() {
        for size in [40, 300, 4000] {
            let (mut history, mut all) = (History::new(vec![0; size]), String::from("\n"));
            for number in 0..2000 {
                let text = format!("{}{number}", "é".repeat(number % 13));
                history.push(&line(7, &text));
                all += &format!("7.005 {text}\n");
                let kept = history.text();
                assert!(!kept.is_empty() && all.ends_with(&format!("\n{kept}")));
                assert!(kept.len() + 80 >= (all.len() - 1).min(size * 3 / 4));
            }
        }
    }

    #[test]
    fn a_long_line_is_cut_between_characters() {
        let mut history = History::new(vec![0; 1000]);
        history.push(&line(1, &"é".repeat(200)));
        assert_eq!(history.text(), format!("1.005 {}\n", "é".repeat(124)));
    }
}
