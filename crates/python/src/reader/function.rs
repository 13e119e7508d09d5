//! Functions and methods.

use super::Object;

const BUILT_IN: &str = "builtin_function_or_method";

impl<'a> Object<'a> {
    /// The object that a method is bound to.
    pub(crate) fn receiver(self) -> Option<Self> {
        // Both types have it in their second field.
        (self.is_instance("method") || self.is_instance(BUILT_IN))
            .then(|| self.field(8))
            .flatten()
    }

    /// The name of a function or a method, written in Python or in C.
    pub(crate) fn function_name(self) -> Option<String> {
        let objects = self.objects;
        if self.is_instance(BUILT_IN) {
            let definition = self.word(0)?;
            return objects.read(|heap| {
                let name = heap.memory.word(definition)?;
                heap.memory.name(name)
            });
        }
        if self.is_instance("method_descriptor") {
            return self.field(8)?.string();
        }
        let function = self.of_type("method").map_or(Some(self), |it| it.field(0));
        Some(objects.code(function?.code()?)?.texts.name.clone())
    }

    /// A variable that a function has from the one that encloses it.
    pub(crate) fn captured(self, name: &str) -> Option<Self> {
        let names = self.objects.code_names(self.code()?)?;
        let cells = self.attribute("__closure__")?.elements(names.slots.len())?;
        let mut free = names.slots.iter().rev().zip(cells.into_iter().rev());
        free.find(|((own, _), _)| own == name)?.1.referent()
    }

    /// `func_code`
    fn code(self) -> Option<u64> {
        let offset = if self.objects.version.0 < 10 { 0 } else { 32 };
        self.of_type("function")?.word(offset)
    }
}
