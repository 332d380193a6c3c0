use apogee_store::tools::Progress;
use indicatif::{ProgressBar, ProgressStyle};

const TEMPLATE: &str = "{msg:9} {wide_bar} {bytes}/{total_bytes} {eta}";

/// A bar on standard error, which is drawn only if that is a terminal.
pub struct Bars(ProgressBar);

impl Bars {
    pub fn during<T>(work: impl FnOnce(&Self) -> T) -> T {
        let style = ProgressStyle::with_template(TEMPLATE);
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        let bars = Self(ProgressBar::new(0).with_style(style));
        let result = work(&bars);
        bars.0.finish_and_clear();
        result
    }
}

impl Progress for Bars {
    fn begin(&self, stage: &'static str, total_bytes: u64) {
        self.0.reset();
        self.0.set_length(total_bytes);
        self.0.set_message(stage);
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }
}
